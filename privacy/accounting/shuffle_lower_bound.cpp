#include "privacy/accounting/composition.h"
#include "privacy/accounting/curve.h"
#include "privacy/accounting/gaussian.h"
#include "privacy/accounting/pld.h"
#include "privacy/base/variants.h"
#include "privacy/noise/correlation.h"

// The attack of Chua et al. (2024): every other gradient is -1 and the target's is +1, and the
// attacker looks at the largest output of each epoch. Every rounding here weakens the attack.
namespace shoal {
namespace {

using accounting::Direction;
using accounting::normal_tail;

constexpr int kBins = 8000;

bool attack_applies(const Sampling& sampling) {
  return detail::visit_cases(
      sampling, [](const Poisson&) { return false; }, [](const TruncatedPoisson&) { return false; },
      [](const FixedSize&) { return false; }, [](const Shuffle&) { return true; },
      [](const BallsInBins&) { return false; });
}

// The masses of the largest of `steps` standard normal values, one of them raised by `shift`, in
// bins up to `top`. The first and the last bin are unbounded.
std::vector<double> largest_output(double steps, double shift, double top) {
  const auto log_normal_cdf = [](double z) {
    return z < 0 ? std::log(normal_tail(-z)) : std::log1p(-normal_tail(z));
  };
  std::vector<double> masses;
  double log_below = -accounting::kInfinity;
  for (int bin = 0; bin < kBins; ++bin) {
    const double z = std::lerp(-7.0, top, 1.0 * bin / kBins);
    const double log_upto = (steps - 1) * log_normal_cdf(z) + log_normal_cdf(z - shift);
    masses.push_back(log_upto > -700 ? -std::exp(log_upto) * std::expm1(log_below - log_upto) : 0);
    log_below = log_upto;
  }
  masses.push_back(-std::expm1(log_below));
  return masses;
}

accounting::StepLoss epoch_loss(const Sampling& sampling, std::int64_t steps, double noise,
                                Adjacency adjacency, Direction direction) {
  const double unit = 1 / std::max(noise, 0.02);  // With less noise, the masses underflow.
  const auto count = static_cast<double>(steps);
  const double presence = std::min(1.0, count * static_cast<double>(batch_size(sampling)) /
                                            static_cast<double>(dataset_size(sampling)));
  const double top = 2 * unit + 20;
  const std::vector<double> absent = largest_output(count, 0, top);
  std::vector<double> first = largest_output(count, 2 * unit, top);
  std::vector<double> second =
      adjacency == Adjacency::zero_out ? largest_output(count, unit, top) : absent;
  if (direction == Direction::without_record) {
    first.swap(second);
  }
  accounting::Law law;
  for (std::size_t bin = 0; bin < absent.size(); ++bin) {
    const double p = presence * first[bin] + (1 - presence) * absent[bin];
    const double q = presence * second[bin] + (1 - presence) * absent[bin];
    if (p > 1e-200) {
      constexpr double kRoundOff = 1e-10;
      law.atoms.push_back({std::log(p / std::max(q, 1e-300)) - kRoundOff, p});
    }
  }
  std::ranges::sort(law.atoms, {}, &accounting::Atom::value);
  return {.law = std::move(law)};
}

double attack_epsilon(const PrivacyEvent& event, Adjacency adjacency, Direction direction,
                      const accounting::Aim& aim, double upper) {
  using accounting::Round;
  const auto [whole, partial] = accounting::epochs_of(event, Round::up);
  std::vector<accounting::Term> terms;
  for (const auto& [noise, count] :
       accounting::merged_stages(accounting::sorted_stages(whole), 64, Round::up)) {
    const std::int64_t steps = steps_per_epoch(event.sampling);
    terms.push_back({epoch_loss(event.sampling, steps, noise, adjacency, direction), count});
  }
  if (const auto& [noise, steps] = partial; steps > 0) {
    terms.push_back({epoch_loss(event.sampling, steps, noise, adjacency, direction), 1});
  }
  double bound = 0;
  double guess = std::min(upper, 1e15);
  for (int pass = 0; pass < 3; ++pass) {
    bound = std::max(bound, compose_from_below(terms, aim, guess).epsilon(aim.delta));
    if (bound > guess / 3) {
      break;
    }
    guess = std::max(bound, guess / 1000);
  }
  return bound;
}

}  // namespace

std::optional<double> epsilon_lower_bound(const PrivacyEvent& event, Adjacency adjacency,
                                          double delta) {
  accounting::require_delta(delta);
  const auto workload = accounting::Workload::of({event}, adjacency);
  if (!attack_applies(event.sampling) || detail::correlated_in(event.noise) != nullptr) {
    return {};
  }
  const double upper = accounting::gaussian_epsilon(workload.mu(), delta);
  if (upper == 0) {
    return 0;
  }
  const accounting::Aim aim{std::max(delta, accounting::kLeastPldDelta), 0.4};
  return std::max(attack_epsilon(event, adjacency, Direction::with_record, aim, upper),
                  attack_epsilon(event, adjacency, Direction::without_record, aim, upper));
}

}  // namespace shoal
