#include "privacy/audit/tail_bounds.h"

#include <algorithm>
#include <boost/math/tools/minima.hpp>
#include <cmath>
#include <cstddef>
#include <numeric>

namespace shoal::detail {
namespace {

constexpr double kNegligible = 1e-32;

// x ln(x / mean) - x + mean, which stays accurate when x is close to a huge mean.
double deviance(double x, double excess) {
  const double mean = x - excess;
  return x == 0 ? mean : x * std::log1p(excess / std::max(mean, 0.0)) - excess;
}

// Walks away from the mode. `ratio(k)` is Pr[k + 1] / Pr[k].
CountLaw law_around(double mode, const std::function<double(double)>& ratio) {
  CountLaw law{.first = static_cast<std::int64_t>(mode), .probabilities = {1}};
  std::vector<double>& weights = law.probabilities;
  while (law.first > 0 && weights.back() > kNegligible) {
    weights.push_back(weights.back() / ratio(static_cast<double>(--law.first)));
  }
  std::ranges::reverse(weights);
  for (auto count = static_cast<std::int64_t>(mode); weights.back() > kNegligible; ++count) {
    weights.push_back(weights.back() * ratio(static_cast<double>(count)));
  }
  const double total = std::reduce(weights.begin(), weights.end());
  for (double& weight : weights) {
    weight /= total;
  }
  return law;
}

}  // namespace

double log_binomial_tail(double trials, double probability, double successes) {
  if (successes > trials) {
    return -HUGE_VAL;
  }
  const double excess = successes - trials * probability;
  return std::min(0.0, -deviance(successes, excess) - deviance(trials - successes, -excess));
}

CountLaw CountLaw::binomial(double trials, double probability) {
  if (probability >= 1) {
    return {static_cast<std::int64_t>(trials), {1}};
  }
  const double odds = probability / (1 - probability);
  return law_around(std::min(trials, std::floor((trials + 1) * probability)),
                    [=](double count) { return (trials - count) / (count + 1) * odds; });
}

CountLaw CountLaw::poisson(double mean) {
  return law_around(std::floor(mean), [=](double count) { return mean / (count + 1); });
}

CountLaw CountLaw::capped(std::int64_t cap) const {
  CountLaw law = *this;
  law.first = std::min(first, cap);
  while (law.probabilities.size() > 1 && law.first + std::ssize(law.probabilities) - 1 > cap) {
    const double top = law.probabilities.back();
    law.probabilities.pop_back();
    law.probabilities.back() += top;
  }
  return law;
}

double CountLaw::mean_of(const std::function<double(double)>& statistic) const {
  double sum = 0;
  for (std::size_t i = 0; i < probabilities.size(); ++i) {
    sum += probabilities[i] * statistic(static_cast<double>(first) + static_cast<double>(i));
  }
  return sum;
}

double log_sum_tail(const CountLaw& law, const std::function<double(double)>& statistic,
                    double terms, double observed_sum) {
  const double observed = observed_sum / terms;
  const double side = observed > law.mean_of(statistic) ? 1 : -1;
  // ln E exp(tilt * (statistic - observed)). Every tilt gives a valid bound.
  const auto exponent = [&](double log_tilt) {
    const double tilt = side * std::exp(log_tilt);
    const double change = law.mean_of([&](double count) {
      return std::expm1(std::min(tilt * (statistic(count) - observed), 600.0));
    });
    return std::log1p(std::max(change, -1 + 1e-12));
  };
  // A coarse scan first, since the ends of the range are flat.
  int best = -20;
  double lowest = 0;
  for (int log_tilt = -20; log_tilt <= 3; ++log_tilt) {
    if (const double value = exponent(log_tilt); value < lowest) {
      lowest = value;
      best = log_tilt;
    }
  }
  const double refined =
      boost::math::tools::brent_find_minima(exponent, best - 1.0, best + 1.0, 8).second;
  return terms * std::min(lowest, refined);
}

}  // namespace shoal::detail
