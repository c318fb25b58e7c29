#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "shoal/privacy/accounting.h"
#include "shoal/privacy/sampling.h"

namespace shoal {

/// What to do when `account_as` is not the sampler that runs.
enum class OnMismatch {
  refuse,  ///< throw PrivacyError
  warn,    ///< go ahead, and show the other figure as nominal_epsilon, which is no guarantee
};

std::string_view name_of(OnMismatch on_mismatch);
OnMismatch parse_on_mismatch(std::string_view name);

/// Give `delta`, one of `steps` and `epochs`, and one of `epsilon` and `noise_multiplier`.
struct PlanOptions {
  double delta = 0;
  std::optional<std::int64_t> steps;
  /// A fraction of an epoch is rounded up to a whole step.
  std::optional<double> epochs;
  /// The target to which the noise multiplier is calibrated.
  std::optional<double> epsilon;
  /// The noise's standard deviation on the sum, over the most that one example can add to it.
  /// 0 is for debugging, and gives an infinite epsilon.
  std::optional<double> noise_multiplier;
  /// Defaults to the sampler's own.
  std::optional<Adjacency> adjacency;
  /// What one index of the dataset stands for, such as "user".
  std::string unit = "record";
  /// Another sampling, or the name of one with the same sizes, to account as. That is a mismatch.
  std::variant<std::monostate, std::string, Sampling> account_as;
  OnMismatch on_mismatch = OnMismatch::refuse;
  /// Factors on the noise multiplier, spread evenly over the run: one for each step, one for each
  /// epoch, or any number up to the steps and 10^6. Step s takes entry floor(s * size / steps).
  std::vector<double> noise_schedule;
  Accountant accountant = Accountant::pld;
  /// `Correlated{}` leaves its settings to the plan. `noise_multiplier` is then of the fresh noise.
  Noise noise;
};

/// What will run and what it costs: the one source for both the sampler and the accountant.
/// A plan never changes. Copies are cheap, and all methods are thread-safe.
class Plan {
 public:
  /// Throws std::invalid_argument for a value out of range, and PrivacyError for a mismatch or an
  /// adjacency or a noise that the sampler cannot support. Hands each of warnings() to the warning
  /// handler.
  Plan(const Sampling& sampling, const PlanOptions& options);

  const Sampling& sampling() const;
  std::int64_t steps() const;
  /// The steps that one of PlanOptions::epochs stands for: the sampling's steps_per_epoch().
  std::int64_t steps_per_epoch() const;
  double delta() const;
  Adjacency adjacency() const;
  const std::string& unit() const;
  Accountant accountant() const;

  /// With nothing left to choose. Independent too where correlated noise would have gained nothing.
  const Noise& noise() const;
  /// How much noise piles up: the root of the mean, over the steps, of the variance of all the
  /// noise added so far, in clip norms. Among plans with the same sizes, less is better.
  double noise_rmse() const;
  /// Given or calibrated; before the schedule's factor, if there is one.
  double noise_multiplier() const;
  const std::vector<double>& noise_schedule() const;
  /// What step `step`, counted from 0, must use. Past the end, the last step's.
  double noise_multiplier_at(std::int64_t step) const;

  /// The epsilon of the whole plan, for the sampler that runs.
  double epsilon() const;
  /// The epsilon of the first `steps` steps. A new count takes milliseconds, or tenths of a second
  /// for BallsInBins and schedules.
  double epsilon_after(std::int64_t steps) const;
  /// What gives epsilon_after(steps): not accountant() where the other one stands in for it.
  Accountant accountant_after(std::int64_t steps) const;
  /// For a progress bar: epsilon_after() the next whole hundredth of the plan, so an upper bound
  /// that costs nothing on most steps.
  double epsilon_for_progress(std::int64_t steps) const;

  /// The other sampling, if the plan goes ahead with a mismatch.
  const std::optional<Sampling>& account_as() const;
  /// What the whole plan would cost under account_as(). No guarantee.
  std::optional<double> nominal_epsilon() const;
  /// The same for the first `steps` steps.
  std::optional<double> nominal_epsilon_after(std::int64_t steps) const;
  /// About a mismatch, a delta of at least 1 / dataset_size, and a noise multiplier of 0.
  std::vector<std::string> warnings() const;

  /// The first `steps` steps, to compose with other events in a PrivacyCurve.
  PrivacyEvent event(std::int64_t steps) const;
  /// The whole plan's guarantee at every delta.
  PrivacyCurve curve() const;

  /// One line for each setting that differs, such as "steps: 100 against 200".
  std::vector<std::string> differences(const Plan& other) const;
  /// The same, without differences in the noise that calibrating or choosing it on another
  /// processor can cause.
  std::vector<std::string> differences_beyond_rounding(const Plan& other) const;
  bool operator==(const Plan& other) const { return differences(other).empty(); }

  /// One line of JSON with every setting, exactly, and no epsilon.
  std::string to_json() const;
  /// The same plan again, at once: it neither calibrates nor warns, and works out epsilon when
  /// asked. Throws std::invalid_argument or PrivacyError for text that is no valid plan.
  static Plan from_json(std::string_view json);

 private:
  struct State;
  explicit Plan(std::shared_ptr<State> state);
  std::shared_ptr<State> state_;
};

}  // namespace shoal
