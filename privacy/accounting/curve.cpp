#include "privacy/accounting/curve.h"

#include <map>
#include <mutex>
#include <utility>

#include "privacy/accounting/composition.h"
#include "privacy/accounting/pld.h"
#include "privacy/accounting/rdp.h"
#include "privacy/base/require.h"

namespace shoal {
namespace accounting {

void require_delta(double delta) {
  detail::require(delta > 0 && delta < 1, "delta must be above 0 and below 1, got ", delta,
                  "; choose it well below 1 / dataset_size");
}

void require_applies(Accountant accountant, const Workload& workload) {
  detail::require(accountant == Accountant::pld || rdp_applies(workload),
                  "the rdp accountant does not cover this sampler under ",
                  name_of(workload.adjacency),
                  " adjacency. It covers poisson (add_remove, zero_out), fixed_size (add_remove), "
                  "shuffle and full batches; use the pld accountant, which covers all");
}

Figure epsilon_of(const Workload& workload, Accountant accountant, double delta,
                  double resolution) {
  if (const double mu = workload.mu(); workload.releases.empty() || std::isinf(mu)) {
    return {mu, accountant};
  }
  Figure best{kInfinity, accountant};
  if (accountant == Accountant::pld) {
    const PldBound pld(workload, delta, resolution, PldBound::Extent::one_delta);
    best.epsilon = pld.epsilon(delta);
    if (pld.in_range() || !rdp_applies(workload)) {
      return best;
    }
  }
  const double renyi = RdpBound(workload, resolution).epsilon(delta);
  return renyi < best.epsilon ? Figure{renyi, Accountant::rdp} : best;
}

}  // namespace accounting

namespace {

// Each (epsilon, delta) gives two lines below the trade-off curve; this is the highest of them.
template <typename DeltaAt>
std::vector<double> miss_rates(const DeltaAt& delta_at, double largest_epsilon,
                               const std::vector<double>& false_positive_rates) {
  std::vector<double> misses(false_positive_rates.size());
  constexpr int kLines = 1000;
  for (int line = 0; line <= kLines; ++line) {
    const double epsilon = largest_epsilon * line / kLines;
    const double rest = 1 - delta_at(epsilon);
    const double slope = std::exp(epsilon);
    for (std::size_t i = 0; i < misses.size(); ++i) {
      const double rate = false_positive_rates[i];
      misses[i] = std::max({misses[i], rest - slope * rate, (rest - rate) / slope});
    }
  }
  return misses;
}

}  // namespace

struct PrivacyCurve::State {
  std::vector<PrivacyEvent> events;
  Adjacency adjacency = Adjacency::add_remove;
  accounting::Workload workload;
  Accountant accountant = Accountant::pld;
  std::mutex mutex;
  std::map<double, accounting::Figure> by_delta;

  accounting::Figure figure(double delta) {
    accounting::require_delta(delta);
    const std::lock_guard lock(mutex);
    auto known = by_delta.find(delta);
    if (known == by_delta.end()) {
      known = by_delta.emplace(delta, epsilon_of(workload, accountant, delta, 1)).first;
    }
    return known->second;
  }

  // With no steps or no noise, both accountants have the same closed form.
  bool needs_rdp() const {
    return accountant == Accountant::rdp && !workload.releases.empty() &&
           std::isfinite(workload.mu());
  }
};

PrivacyCurve::PrivacyCurve(std::vector<PrivacyEvent> events, Adjacency adjacency,
                           Accountant accountant)
    : state_(std::make_shared<State>()) {
  state_->workload = accounting::Workload::of(events, adjacency);
  state_->events = std::move(events);
  state_->adjacency = adjacency;
  state_->accountant = accountant;
  require_applies(accountant, state_->workload);
}

const std::vector<PrivacyEvent>& PrivacyCurve::events() const {
  return state_->events;
}

Adjacency PrivacyCurve::adjacency() const {
  return state_->adjacency;
}

Accountant PrivacyCurve::chosen_accountant() const {
  return state_->accountant;
}

double PrivacyCurve::epsilon(double delta) const {
  return state_->figure(delta).epsilon;
}

Accountant PrivacyCurve::accountant(double delta) const {
  return state_->figure(delta).accountant;
}

double PrivacyCurve::delta(double epsilon) const {
  using accounting::PldBound;
  detail::require(std::isfinite(epsilon) && epsilon >= 0,
                  "epsilon must be finite and at least 0, got ", epsilon);
  const accounting::Workload& workload = state_->workload;
  if (state_->needs_rdp()) {
    return accounting::RdpBound(workload, 1).delta(epsilon);
  }
  if (workload.releases.empty()) {
    return 0;
  }
  // A bound is tight only near the delta that it aims at, so rough ones look for that first.
  // The root of -log(delta) grows about evenly with epsilon.
  const auto aim_at = [](double depth) { return std::exp(-depth * depth); };
  double best = 1;
  double shallow = 2;
  double deep = std::sqrt(-std::log(accounting::kLeastPldDelta)) - 0.1;
  double depth = 3.5;
  while (deep - shallow > 0.25) {
    const PldBound rough(workload, aim_at(depth), accounting::kRoughResolution,
                         PldBound::Extent::whole_curve);
    best = std::min(best, rough.delta(epsilon));
    (rough.epsilon(aim_at(depth)) <= epsilon ? shallow : deep) = depth;
    depth = std::min(2 * shallow, (shallow + deep) / 2);
  }
  double aim = aim_at(deep) / 4;
  for (int pass = 0; pass < 2; ++pass) {
    best = std::min(best, PldBound(workload, aim, 1, PldBound::Extent::whole_curve).delta(epsilon));
    if (best > aim / 100) {
      break;
    }
    aim = std::max(best / 4, accounting::kLeastPldDelta);
  }
  return best;
}

std::vector<double> PrivacyCurve::tradeoff(const std::vector<double>& false_positive_rates) const {
  using accounting::PldBound;
  for (const double rate : false_positive_rates) {
    detail::require(rate >= 0 && rate <= 1, "a false-positive rate must be from 0 to 1, got ",
                    rate);
  }
  constexpr double kLeastDelta = 1e-9;
  constexpr double kSteepest = 700;  // e^epsilon must be finite
  // The curve is a property of the mechanism, so the tighter accountant serves for both.
  const PldBound bound(state_->workload, kLeastDelta, 1, PldBound::Extent::whole_curve);
  return miss_rates([&](double epsilon) { return bound.delta(epsilon); },
                    std::min(kSteepest, bound.epsilon(kLeastDelta)), false_positive_rates);
}

}  // namespace shoal
