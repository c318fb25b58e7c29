#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "shoal/privacy/plan.h"

namespace shoal {

/// How it is known that each loss depends on its own record alone. Weakest first.
enum class Independence {
  assumed,  ///< It was not traced.
  tested,   ///< Data went where tracing cannot follow, so it rests on experiments.
  traced,   ///< Every loss was followed to its own record. Sizes and branches were tested.
};

std::string_view name_of(Independence independence);
/// Throws std::invalid_argument unless `name` is one that name_of() gives.
Independence parse_independence(std::string_view name);

/// Something that an audit found wrong.
struct Finding {
  std::string kind;  ///< a fixed name, such as "batch_size"
  std::string message;
  bool operator==(const Finding&) const = default;
};

/// A further figure to show with a report, such as {"test_accuracy", 0.85}.
struct Detail {
  std::string name;  ///< its key in JSON; shown with spaces for underscores in text
  std::variant<bool, std::int64_t, double, std::string> value;
};

/// One of the runs in a ledger.
struct LedgerRun {
  /// From 1, in the order in which the runs began.
  std::int64_t number = 0;
  /// Such as "training".
  std::string purpose;
  /// Of this run alone, at its own delta and adjacency. Infinite if its guarantee is void.
  double epsilon = 0;
  double planned_epsilon = 0;
  double delta = 0;
  std::int64_t steps = 0;
  std::int64_t planned_steps = 0;
  std::int64_t lost_steps = 0;
  std::string sampler;
  std::string adjacency;
  std::string unit;
  std::string independence = "assumed";
  Noise noise;
  bool operator==(const LedgerRun&) const = default;
};

/// The limit of a ledger from create_ledger(). It is the guarantee of all its runs together, even
/// if their noise, sampling or length was chosen from what earlier ones showed.
struct Budget {
  double epsilon = 0;
  double delta = 0;
  std::string adjacency;
  std::string unit;
  /// The order of the Renyi divergence in which runs are counted, fixed when the ledger was made.
  double order = 0;
  /// The share of the budget that the admitted plans take, from 0 to 1. It is no guarantee.
  double used_share = 0;
  bool operator==(const Budget&) const = default;
};

/// The guarantee of a run and its ledger, and what it rests on. Start from make_report().
struct Report {
  /// Spent so far. Always a figure that holds.
  double epsilon = 0;
  /// Of the whole plan: the one to quote if the run was stopped because of what it showed.
  double planned_epsilon = 0;
  double delta = 0;
  double noise_multiplier = 0;
  std::int64_t steps = 0;
  std::int64_t planned_steps = 0;
  std::string sampler;
  std::string adjacency;
  std::string unit;
  std::string accountant;
  std::int64_t dataset_size = 0;
  std::int64_t batch_size = 0;
  /// False if the randomness came from a seed.
  bool secure = true;
  /// In words, such as "flat, norm 0.1". Empty if unknown.
  std::string clipping;

  /// What the steps so far would cost under the plan's `account_as`. No guarantee.
  std::optional<double> nominal_epsilon;
  /// For shuffling: no analysis can claim less.
  std::optional<double> epsilon_lower_bound;
  /// Of all the runs in a ledger together, at this report's delta.
  std::optional<double> total_epsilon;
  /// What total_epsilon covers, or why the runs cannot be combined.
  std::string total_epsilon_note;
  /// Why no guarantee holds. Set by void_guarantee().
  std::string void_reason;

  std::vector<std::string> assumptions;
  std::vector<std::string> not_covered;
  std::vector<std::string> warnings;
  /// Set by an audit, even if it found nothing.
  std::optional<std::vector<Finding>> findings;
  std::vector<Detail> details;
  /// The plan reported on.
  std::optional<Plan> plan;
  /// "traced", "tested" or "assumed": the weakest Independence of any step. It is "assumed" if
  /// there is no step yet, or if the guarantee is void.
  std::string independence = "assumed";

  /// Steps that are charged but not in the weights, as a crash came before they were saved.
  std::int64_t lost_steps = 0;
  /// This run's number in its ledger; 0 without one.
  std::int64_t run = 0;
  /// Every run of the ledger, if it has several.
  std::vector<LedgerRun> runs;
  /// What total_epsilon would be if every run that has begun went to the end of its plan.
  std::optional<double> planned_total_epsilon;
  /// The adjacency under which the totals hold. Empty without a total.
  std::string total_adjacency;
  std::optional<Budget> budget;
  /// Set by report_ledger() and audit_ledger(), whose readers are asking about the dataset.
  bool of_ledger = false;
  /// Why epsilon may not cover the model or the ledger, in a few words each, for the first line.
  std::vector<std::string> caveats;
  /// The curves from which the two totals were read. They bound an attack far better than one
  /// point.
  std::optional<PrivacyCurve> total_curve;
  std::optional<PrivacyCurve> planned_total_curve;
  /// Correlated noise has its bands, strength and period here.
  Noise noise;

  /// Clears `secure`, with a warning in `warnings` that says what a seeded key means.
  void mark_insecure();
  /// Makes this run's epsilons and any totals infinite and `independence` "assumed", and records
  /// why. `budget` stays the ledger's limit, but is no guarantee any more.
  void void_guarantee(const std::string& reason);

  /// The first line of every form: the guarantee, and whatever a reader must not miss.
  std::string headline() const;
  /// One object, with infinity written as "inf". Absent and empty optional fields are left out.
  std::string to_json() const;
  /// For people to read. Upper bounds are rounded up.
  std::string to_text() const;
  /// The same for a model card. It starts with a heading of level 2.
  std::string to_markdown() const;
  /// One self-contained web page, with the guarantee in plain words and plots of it.
  std::string to_html() const;
};

/// The report after the first `steps` steps of `plan`.
Report make_report(const Plan& plan, std::int64_t steps);

std::ostream& operator<<(std::ostream& out, const Report& report);

}  // namespace shoal
