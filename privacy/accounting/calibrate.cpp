#include <map>

#include "privacy/accounting/composition.h"
#include "privacy/accounting/curve.h"
#include "privacy/base/require.h"

namespace shoal {
namespace {

using accounting::kInfinity;

constexpr double kLargestLogFactor = 690;

// Looks for the noise at which epsilon meets its target, by secants in the logarithms of both.
// Epsilon may be 0, infinite or level, so every step is guarded by the bracket.
struct NoiseSearch {
  double at = 0;  // the log of the factor to try next
  double slope = -1.5;
  double stride = 1;  // the longest step while one end of the bracket is missing

  // `excess_at` gives log(epsilon / target). Returns a point at which that was seen to be below 0:
  // within `tolerance` of it, or the best after `patience` tries. Infinite if there is none.
  template <typename Excess>
  double run(const Excess& excess_at, double tolerance, int patience) {
    double too_little = -kInfinity;
    double enough = kInfinity;
    double last_at = 0;
    double last_excess = kInfinity;
    for (int tries = 1;; ++tries) {
      // Aims at the middle of the tolerance, and further inside the target once time is short.
      const double margin = tolerance / 2 * std::pow(4.0, std::max(0, tries - patience + 2));
      const double excess = excess_at(at);
      const bool fits = excess <= -tolerance / 10;
      (fits ? enough : too_little) = at;
      if ((fits && excess >= -tolerance) || enough - too_little < tolerance / 10 ||
          (tries >= patience && std::isfinite(enough)) || std::abs(at) == kLargestLogFactor) {
        return enough;
      }
      if (const double secant = (excess - last_excess) / (at - last_at);
          std::isfinite(secant) && secant < 0) {
        slope = secant;
      }
      const bool slow = !(std::abs(excess) < std::abs(last_excess) / 2);
      last_at = at;
      last_excess = excess;
      const double step = -(excess + std::min(margin, 1.0)) / slope;
      if (std::isfinite(enough - too_little)) {
        at += step;
        if (slow || !(at > too_little && at < enough)) {
          at = (too_little + enough) / 2;
        }
      } else {
        const double length = slow && tries > 2 ? stride : std::min(stride, std::abs(step));
        at = std::clamp(at + (fits ? -length : length), -kLargestLogFactor, kLargestLogFactor);
        stride *= 2;
      }
    }
  }
};

}  // namespace

accounting::Calibration accounting::calibrated(const Workload& workload, Accountant accountant,
                                               double epsilon, double delta) {
  detail::require_positive("epsilon", epsilon);
  require_delta(delta);

  require_applies(accountant, workload);
  detail::require(!workload.releases.empty(),
                  "there is no noise to calibrate for 0 steps; give at least one step");
  detail::require(std::isfinite(workload.mu()),
                  "no factor makes up for a noise multiplier of 0; give every step some noise");

  double least = kInfinity;
  for (const Releases& releases : workload.releases) {
    least = std::min(least, releases.stages.front().noise_multiplier);
  }
  const auto factor_at = [&](double at) { return std::exp(at) / least; };
  std::map<double, Figure> seen;
  const auto excess_with = [&](double resolution) {
    return [&, resolution](double at) {
      seen[at] = epsilon_of(workload.scaled(factor_at(at)), accountant, delta, resolution);
      return std::log(seen[at].epsilon) - std::log(epsilon);
    };
  };
  NoiseSearch search;
  double found = search.run(excess_with(kRoughResolution), 4e-3, 20);
  if (std::isfinite(found)) {
    search.at = found;
    search.stride = 0.1;
    found = search.run(excess_with(1), kCalibrationTolerance, 3);
  }
  detail::require(std::isfinite(factor_at(found)), "no finite noise multiplier reaches epsilon ",
                  epsilon, " at delta ", delta, "; raise one of them");
  return {factor_at(found), seen.at(found)};
}

double calibrate(const PrivacyEvent& event, Adjacency adjacency, double epsilon, double delta,
                 Accountant accountant) {
  return calibrated(accounting::Workload::of({event}, adjacency), accountant, epsilon, delta)
      .factor;
}

}  // namespace shoal
