#include "privacy/accounting/rdp.h"

#include "privacy/accounting/numeric.h"

namespace shoal::accounting {
namespace {

using Kind = Releases::Kind;

constexpr double kLargestLogTilt = 45;

// log(r^order - 1 - order * (r - 1)) for r = e^loss, which is never negative inside the log.
double log_convex_part(double loss, double tilt) {
  const double order = 1 + tilt;
  const double gain = std::expm1(loss);
  if (std::abs(order * loss) < 1e-3) {
    const double series = 1 + (tilt - 1) * gain / 3 * (1 + (tilt - 2) * gain / 4);
    return std::log(order * tilt / 2 * series) + 2 * std::log(std::abs(gain));
  }
  if (loss < 1 && order * loss < 700) {
    return std::log(std::exp(loss) * std::expm1(tilt * loss) - tilt * gain);
  }
  const double rest = -std::expm1(-tilt * loss) + tilt * std::expm1(-loss) * std::exp(-tilt * loss);
  return order * loss + std::log(rest);
}

// log E[r^(1 + tilt)], where r is the likelihood ratio of one Poisson step, without the record.
double step_log_moment(double rate, double shift, double tilt, double most_points) {
  const double by_convexity = log_mixture(rate, tilt * shift * (1 + tilt) * shift / 2);
  // The integrand is analytic, so the trapezoid rule is exact to the last digits at this spacing.
  const double spacing = 0.5 / std::max(1.0, shift);
  constexpr double kMargin = 10;
  const double points = (std::max(2.0, 1 + tilt) * shift + 2 * kMargin) / spacing;
  if (!(points <= most_points) || tilt < 1e-6) {
    return by_convexity;
  }
  double peak = -1e300;
  double sum = 0;
  for (int i = 0; i <= points; ++i) {
    const double z = i * spacing - kMargin;
    const double term =
        log_convex_part(log_mixture(rate, shift * (z - shift / 2)), tilt) - z * z / 2;
    sum = term > peak ? sum * std::exp(peak - term) + 1 : sum + std::exp(term - peak);
    peak = std::max(peak, term);
  }
  constexpr double kRoundOff = 1e-7;
  const double log_excess =
      peak + std::log(sum * spacing / std::sqrt(2 * std::numbers::pi)) + kRoundOff;
  return std::min(by_convexity, log_excess > 40 ? log_excess : std::log1p(std::exp(log_excess)));
}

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
    total += count * step_log_moment(rate, shift, tilt, most_points);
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
