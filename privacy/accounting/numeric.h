#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace shoal::accounting {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Pr[Z > z] for a standard normal Z.
inline double normal_tail(double z) {
  return 0.5 * std::erfc(z / std::numbers::sqrt2);
}

// A z with normal_tail(z) <= probability.
inline double normal_reach(double probability) {
  return std::sqrt(-2 * std::log(probability));
}

// log(1 - rate + rate * e^x), without cancellation or overflow.
inline double log_mixture(double rate, double x) {
  if (std::abs(x) < 1 || (x < 0 && rate < 0.5) || (x > 0 && x < 700)) {
    return std::log1p(rate * std::expm1(x));
  }
  const double absent = std::log1p(-rate);
  const double present = std::log(rate) + x;
  return std::max(absent, present) + std::log1p(std::exp(-std::abs(absent - present)));
}

struct Minimum {
  double at;
  double value;
};

// Golden-section search. Unlike Brent's method it takes infinite values, which it leaves by going
// left. Callers get a valid bound from any argument, so a missed minimum costs only tightness.
template <typename Function>
Minimum minimize(const Function& function, double low, double high, int iterations) {
  constexpr double kShare = std::numbers::phi - 1;
  const auto probe = [&](double at) { return Minimum{at, function(at)}; };
  Minimum left = probe(high - kShare * (high - low));
  Minimum right = probe(low + kShare * (high - low));
  for (int i = 0; i < iterations; ++i) {
    if (right.value < left.value) {
      low = left.at;
      left = right;
      right = probe(low + kShare * (high - low));
    } else {
      high = right.at;
      right = left;
      left = probe(high - kShare * (high - low));
    }
  }
  return right.value < left.value ? right : left;
}

// Epsilon from the log of E[e^(tilt * loss)], which is tilt times the Renyi divergence of order
// 1 + tilt (Canonne, Kamath and Steinke, 2020).
inline double epsilon_from_moment(double log_moment, double tilt, double delta) {
  return (log_moment - std::log(delta) - std::log1p(tilt)) / tilt - std::log1p(1 / tilt);
}

}  // namespace shoal::accounting
