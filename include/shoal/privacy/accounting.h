#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "shoal/privacy/noise.h"
#include "shoal/privacy/sampling.h"

// What a sequence of noisy steps costs. Training needs only Plan; this is the layer beneath it.
namespace shoal {

enum class Accountant {
  pld,  ///< privacy loss distributions: tight, for every sampler
  rdp,  ///< Renyi DP: looser; for Poisson (add_remove, zero_out) and for unamplified steps
};

inline constexpr std::int64_t kMaxSteps = 1'000'000'000'000;

/// Consecutive steps with one noise multiplier.
struct NoiseStage {
  double noise_multiplier = 0;
  std::int64_t steps = 0;
  bool operator==(const NoiseStage&) const = default;
};

/// The steps of one run, in order, from the start of an epoch. A single Gaussian release on the
/// whole dataset is `{Poisson{n, n}, {{sigma, 1}}}`.
struct PrivacyEvent {
  Sampling sampling;
  std::vector<NoiseStage> stages;
  /// Correlated noise needs its bands, strength and period, and one noise multiplier throughout.
  Noise noise;
  bool operator==(const PrivacyEvent&) const = default;
};

/// The (epsilon, delta) guarantees of some events together, all fixed before the first one ran.
/// Every figure errs on the safe side. Copies are cheap, and all methods are thread-safe.
class PrivacyCurve {
 public:
  /// Throws PrivacyError if an event's sampler cannot support `adjacency`.
  PrivacyCurve(std::vector<PrivacyEvent> events, Adjacency adjacency,
               Accountant accountant = Accountant::pld);

  /// An upper bound: infinite if a step has no noise, and 0 if there are no steps.
  double epsilon(double delta) const;
  /// What gives epsilon(delta): `rdp` also where it stands in for `pld`, past that one's range.
  Accountant accountant(double delta) const;
  /// An upper bound on delta. delta(0) bounds the advantage of any membership attack.
  double delta(double epsilon) const;
  /// For each false-positive rate, a lower bound on any membership attack's false-negative rate.
  std::vector<double> tradeoff(const std::vector<double>& false_positive_rates) const;

  /// What the curve was made from.
  const std::vector<PrivacyEvent>& events() const;
  Adjacency adjacency() const;
  Accountant chosen_accountant() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// For Shuffle, whose guarantee is not tight: an epsilon that some dataset really exceeds, so that
/// no analysis can claim less. For diagnosis, never a guarantee. Empty for other samplers,
/// and for correlated noise.
std::optional<double> epsilon_lower_bound(const PrivacyEvent& event, Adjacency adjacency,
                                          double delta);

/// The factor by which to multiply every noise multiplier of `event` so that it costs at most
/// `epsilon`, and very nearly that. With multipliers of 1, it is the noise multiplier itself.
double calibrate(const PrivacyEvent& event, Adjacency adjacency, double epsilon, double delta,
                 Accountant accountant = Accountant::pld);

std::string_view name_of(Accountant accountant);

// The parsers ignore case, spaces, '-' and '_', and throw std::invalid_argument with the choices.
Accountant parse_accountant(std::string_view name);
/// "correlated" leaves every setting to the plan.
Noise parse_noise(std::string_view name);
Adjacency parse_adjacency(std::string_view name);
/// The sampling of that name; "full_batch" is Poisson with every record. `max_batch_size` must be
/// given for truncated_poisson. It and `drop_last` are ignored by the samplers that lack them.
Sampling parse_sampling(std::string_view name, std::int64_t dataset_size, std::int64_t batch_size,
                        std::optional<std::int64_t> max_batch_size = {}, bool drop_last = false);

}  // namespace shoal
