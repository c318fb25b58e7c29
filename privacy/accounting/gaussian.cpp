#include "privacy/accounting/gaussian.h"

#include "privacy/accounting/numeric.h"

namespace shoal::accounting {
namespace {

// Outside these standard scores, delta is 1 or 0 to the last bit.
constexpr double kLowestScore = -10;
constexpr double kHighestScore = 40;

double log_density(double z) {
  return -0.5 * (z * z + std::log(2 * std::numbers::pi));
}

// The normal tail over the normal density.
double mills_ratio(double z) {
  if (z < 8) {
    return normal_tail(z) / std::exp(log_density(z));
  }
  double fraction = z;
  for (int k = 24; k > 0; --k) {
    fraction = z + k / fraction;
  }
  return 1 / fraction;
}

// At epsilon = mu * (score + mu / 2).
double log_delta_at(double mu, double score) {
  const double ratio = mills_ratio(score);
  // The ratio is convex, so its tangent bounds a difference that would be lost to rounding.
  const double log_gap = mu < 1e-5 ? std::log(mu) + std::log(1 - score * ratio)
                                   : std::log(ratio - mills_ratio(score + mu));
  constexpr double kRoundOff = 1e-9;
  return log_density(score) + log_gap + kRoundOff;
}

}  // namespace

double gaussian_epsilon(double mu, double delta) {
  if (mu == 0 || std::isinf(mu)) {
    return mu;
  }
  const double target = std::log(delta);
  if (-mu / 2 >= kLowestScore && log_delta_at(mu, -mu / 2) <= target) {
    return 0;
  }
  double low = std::max(-mu / 2, kLowestScore);
  double high = kHighestScore;
  for (int i = 0; i < 64; ++i) {
    const double middle = (low + high) / 2;
    (log_delta_at(mu, middle) <= target ? high : low) = middle;
  }
  return mu * (high + mu / 2) * (1 + 1e-9);
}

double gaussian_delta(double mu, double epsilon) {
  if (mu == 0) {
    return 0;
  }
  const double score = epsilon / mu * (1 - 1e-15) - mu / 2;
  if (!(score >= kLowestScore)) {
    return 1;
  }
  return std::clamp(std::exp(log_delta_at(mu, std::min(score, kHighestScore))),
                    std::numeric_limits<double>::denorm_min(), 1.0);
}

}  // namespace shoal::accounting
