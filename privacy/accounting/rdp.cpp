#include "privacy/accounting/rdp.h"

#include "privacy/accounting/numeric.h"
#include "privacy/accounting/renyi_moments.h"

namespace shoal::accounting {
namespace {

using Kind = Releases::Kind;

constexpr double kLargestLogTilt = 45;

}  // namespace

bool rdp_applies(const Workload& workload) {
  return std::ranges::all_of(workload.releases, [&](const Releases& releases) {
    return releases.kind == Kind::unamplified ||
           (releases.kind == Kind::poisson && workload.adjacency != Adjacency::replace_one) ||
           (releases.kind == Kind::fixed_size && workload.adjacency == Adjacency::add_remove);
  });
}

RdpBound::RdpBound(const Workload& workload, double resolution) {
  const double levels = std::max(
      1.0, 512 * resolution / std::max(1.0, static_cast<double>(workload.releases.size())));
  for (const Releases& releases : workload.releases) {
    if (releases.kind == Kind::unamplified) {
      mu_ = std::hypot(mu_, releases.mu(workload.adjacency));
      continue;
    }
    const double reach = releases.kind == Kind::fixed_size ? 2 : 1;
    for (const auto& [sigma, count] :
         merged_stages(releases.stages, static_cast<std::size_t>(levels), Round::down)) {
      sampled_.push_back({releases.rate, reach / sigma, static_cast<double>(count)});
    }
  }
}

double RdpBound::log_moment(double tilt) const {
  const double most_points = std::clamp(2e5 / static_cast<double>(sampled_.size() + 1), 400., 2e4);
  double total = tilt * mu_ * (1 + tilt) * mu_ / 2;
  for (const auto& [rate, shift, count] : sampled_) {
    total += count * poisson_log_moment(rate, shift, tilt, most_points);
  }
  return total;
}

double RdpBound::epsilon(double delta) const {
  const auto at = [&](double log_tilt) {
    const double tilt = std::exp(log_tilt);
    return epsilon_from_moment(log_moment(tilt), tilt, delta);
  };
  // Enough noise pushes the best order past any fixed range, and must still bring epsilon to 0.
  double largest_shift = mu_;
  for (const Steps& steps : sampled_) {
    largest_shift = std::max(largest_shift, steps.shift);
  }
  const double top = kLargestLogTilt + std::clamp(-std::log(largest_shift), 0.0, 650.0);
  return std::max(0.0, minimize(at, -kLargestLogTilt, top, 36).value * (1 + 1e-12));
}

double RdpBound::delta(double epsilon) const {
  const auto at = [&](double log_tilt) {
    const double tilt = std::exp(log_tilt);
    return log_moment(tilt) - tilt * (epsilon + std::log1p(1 / tilt)) - std::log1p(tilt);
  };
  return std::clamp(std::exp(minimize(at, -20, kLargestLogTilt, 36).value + 1e-12),
                    std::numeric_limits<double>::denorm_min(), 1.0);
}

}  // namespace shoal::accounting
