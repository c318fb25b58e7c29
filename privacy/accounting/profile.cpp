#include "privacy/accounting/profile.h"

#include <ranges>

#include "privacy/accounting/numeric.h"

namespace shoal::accounting {
namespace {

constexpr Profile::Point kOrigin{-kInfinity, 1};

}  // namespace

double Profile::epsilon(double delta) const {
  // From the top, as round-off may leave the points out of order lower down.
  auto above = points.end();
  while (above != points.begin() && std::prev(above)->delta <= delta) {
    --above;
  }
  if (above == points.end()) {
    return kInfinity;
  }
  const Point below = above == points.begin() ? kOrigin : *std::prev(above);
  const double share = (delta - above->delta) / (below.delta - above->delta);
  const double back = std::log1p(share * std::expm1(below.epsilon - above->epsilon));
  return std::max(0.0, above->epsilon + back);
}

double Profile::delta(double epsilon) const {
  const auto above = std::ranges::lower_bound(points, epsilon, {}, &Point::epsilon);
  if (above == points.end()) {
    return points.empty() ? 1 : std::min(1.0, points.back().delta);
  }
  const Point below = above == points.begin() ? kOrigin : *std::prev(above);
  const double share =
      std::expm1(epsilon - above->epsilon) / std::expm1(below.epsilon - above->epsilon);
  return std::min(1.0, above->delta + share * (below.delta - above->delta));
}

Profile profile_of(const Law& law) {
  Profile profile;
  double delta = law.lost;
  double slope = 0;  // the sum of mass * e^(here - loss) over the losses from here up
  for (const Atom& atom : law.atoms | std::views::reverse) {
    if (!profile.points.empty()) {
      const double gain = -std::expm1(atom.value - profile.points.back().epsilon) * slope;
      delta += gain;
      slope -= gain;
    }
    slope += atom.mass;
    profile.points.push_back({atom.value, delta});
    if (atom.value <= 0) {
      break;
    }
  }
  std::ranges::reverse(profile.points);
  return profile;
}

Profile chained(const Profile& first, const Profile& second, double delta) {
  const auto total_for = [&](double share) {
    const double hop = first.epsilon(share * delta);
    return hop + second.epsilon((1 - share) * delta * std::exp(-hop));
  };
  const double best = minimize(total_for, 0, 1, 16).value;
  if (std::isinf(best)) {
    return {};
  }
  Profile profile;
  constexpr int kPointsBelow = 128;
  for (int i = 0; i < kPointsBelow && best > 0; ++i) {
    const double total = best * i / kPointsBelow;
    const auto delta_for = [&](double hop) {
      return first.delta(hop) + std::exp(hop) * second.delta(total - hop);
    };
    profile.points.push_back({total, std::min(1.0, minimize(delta_for, 0, total, 20).value)});
  }
  profile.points.push_back({best, delta});
  return profile;
}

}  // namespace shoal::accounting
