#include "privacy/accounting/composition.h"
#include "privacy/accounting/curve.h"
#include "privacy/accounting/gaussian.h"
#include "privacy/accounting/pld.h"

// The attack of Chua et al. (2024): every other gradient is -1 and the target's is +1, and the
// attacker looks at the largest output of each epoch. Every rounding here weakens the attack.
namespace shoal {
namespace {

using accounting::Direction;
using accounting::normal_tail;

// The law of the largest centred output among some steps, in deviations of the noise.
struct LargestOutput {
  double steps;
  double presence;  // the chance that the target is in one of them
  double shift;     // what it adds to that step

  double log_cdf(double z) const {
    const auto log_normal_cdf = [](double at) {
      return at < 0 ? std::log(normal_tail(-at)) : std::log1p(-normal_tail(at));
    };
    const double plain = log_normal_cdf(z);
    const double change = std::max(-700.0, log_normal_cdf(z - shift) - plain);  // never -inf
    return steps * plain + accounting::log_mixture(presence, change);
  }
};

accounting::StepLoss epoch_loss(const Sampling& sampling, std::int64_t steps, double noise,
                                Adjacency adjacency, Direction direction) {
  const double unit = 1 / std::max(noise, 0.02);  // With less noise, the masses underflow.
  const double presence =
      std::min(1.0, static_cast<double>(steps) * static_cast<double>(batch_size(sampling)) /
                        static_cast<double>(dataset_size(sampling)));
  const LargestOutput with{static_cast<double>(steps), presence, 2 * unit};
  const LargestOutput without{with.steps, presence, adjacency == Adjacency::zero_out ? unit : 0};

  constexpr int kBins = 8000;
  constexpr double kLowest = -7;
  const double width = (with.shift + 20 - kLowest) / kBins;
  accounting::Law law;
  double p_below = -accounting::kInfinity;
  double q_below = -accounting::kInfinity;
  for (int bin = 0; bin <= kBins; ++bin) {
    const double p_upto = bin < kBins ? with.log_cdf(kLowest + bin * width) : 0;
    const double q_upto = bin < kBins ? without.log_cdf(kLowest + bin * width) : 0;
    double p = -std::exp(p_upto) * std::expm1(p_below - p_upto);
    double q = -std::exp(q_upto) * std::expm1(q_below - q_upto);
    if (direction == Direction::without_record) {
      std::swap(p, q);
    }
    if (p > 1e-200) {
      constexpr double kRoundOff = 1e-10;
      law.atoms.push_back({std::log(p / std::max(q, 1e-300)) - kRoundOff, p});
    }
    p_below = p_upto;
    q_below = q_upto;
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
  if (!std::holds_alternative<Shuffle>(event.sampling)) {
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
