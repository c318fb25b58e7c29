#include "privacy/accounting/renyi_filter.h"

#include "privacy/accounting/curve.h"
#include "privacy/accounting/numeric.h"
#include "privacy/accounting/renyi_moments.h"
#include "privacy/base/require.h"

namespace shoal::accounting {
namespace {

constexpr double kLeastFilterTilt = 0.01;
constexpr double kLargestFilterEpsilon = 1e6;

// The inverse of epsilon_from_moment(), rounded down.
double moment_from_epsilon(double epsilon, double tilt, double delta) {
  return (tilt * (epsilon + std::log1p(1 / tilt)) + std::log1p(tilt)) * (1 - 1e-12) +
         std::log(delta);
}

void require_limit(double epsilon, double delta) {
  detail::require(epsilon > 0 && epsilon <= kLargestFilterEpsilon,
                  "a budget's epsilon must be above 0 and at most 10^6, got ", epsilon);
  require_delta(delta);
}

}  // namespace

double RenyiFilter::order_for(double epsilon, double delta) {
  require_limit(epsilon, delta);
  // In proportion to the number of equal Gaussian releases that fit.
  const auto room = [&](double log_tilt) {
    const double tilt = std::exp(log_tilt);
    return moment_from_epsilon(epsilon, tilt, delta) / (tilt * (1 + tilt));
  };
  double too_low = std::log(kLeastFilterTilt);
  const Minimum best = minimize([&](double at) { return -room(at); }, too_low, 25, 60);
  // A sampled step's divergence leaps past some order, the sooner the less noise it has. So a
  // little of the room for Gaussians buys much for training.
  constexpr double kRoomKept = 0.95;
  double enough = best.at;
  for (int halving = 0; halving < 40; ++halving) {
    const double middle = (too_low + enough) / 2;
    (room(middle) >= -best.value * kRoomKept ? enough : too_low) = middle;
  }
  const double order = std::ceil(100 * (1 + std::exp(enough))) / 100;
  validate(epsilon, delta, order);
  return order;
}

void RenyiFilter::validate(double epsilon, double delta, double order) {
  require_limit(epsilon, delta);
  const double largest = moment_from_epsilon(epsilon, order - 1, delta);
  detail::require(order > 1 && std::isfinite(largest) && largest > 0,
                  "no run fits a budget of epsilon ", epsilon, " at delta ", delta,
                  "; raise one of them");
}

RenyiFilter::RenyiFilter(double epsilon, double delta, double order)
    : tilt_(order - 1), largest_log_moment_(moment_from_epsilon(epsilon, tilt_, delta)) {
  validate(epsilon, delta, order);
}

double RenyiFilter::share_of(const Workload& workload) const {
  return log_moment_of(workload, tilt_) / largest_log_moment_ * (1 + 1e-12);
}

}  // namespace shoal::accounting
