#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shoal/privacy/plan.h"
#include "shoal/privacy/report.h"

// Tests of a claimed epsilon, whatever did the training. They can refute a claim, never prove it.
// A path of "-" is standard input. A file that is unreadable, ambiguous or broken throws FileError.
namespace shoal {

/// How to read a trace. An audit asks for one of these where the log could mean two things.
struct TraceFormat {
  /// A column's or a JSON key's name, or its number from 1 in a file without a header. Where they
  /// are empty, the usual names are looked for.
  std::string step_column;
  std::string index_column;
  std::string epoch_column;
  /// The index of the dataset's first record: 0 or 1.
  std::int64_t first_index = 0;
  /// An index that only fills up a batch, and stands for no record.
  std::optional<std::int64_t> padding_index;
  /// Each rank holds a part of the dataset of its own, and its indices count within that part.
  bool local_indices = false;
  /// The steps' numbers give only their order, as 100, 110 and 120 do. No step is left out.
  bool step_labels = false;
  /// The rows are in order, and a new epoch begins wherever a rank's step number falls.
  bool steps_restart = false;
  /// Reports the findings even if the log would fit the claim when read in another way.
  bool as_written = false;
  bool operator==(const TraceFormat&) const = default;
};

/// Holds a log of which records were in which step against the claim that `sampling` drew them.
/// The log is CSV (step, index and optionally rank) or JSON Lines (step, indices and optionally
/// rank), and is itself secret. Without `steps` and `epochs`, the claim's length is the log's.
///
/// The report's `epsilon` is the one that holds: the claim's if the log agrees with it, else that
/// of the log's own batches without amplification. The claim's is the detail `claimed_epsilon`,
/// unless a published figure is given here, which is then checked too.
Report audit_trace(const std::filesystem::path& path, const Sampling& sampling,
                   const PlanOptions& claim, std::optional<double> claimed_epsilon = {},
                   const TraceFormat& format = {});

/// A canary that a fair coin put into the training data or left out, and an attack's score for it.
/// A higher score should mean "more likely included".
struct CanaryScore {
  bool included = false;
  double score = 0;
};

struct ScoreAuditOptions {
  /// The claim's delta. 0 tests a claim of pure differential privacy.
  double delta = 0;
  double confidence = 0.95;
  std::optional<double> claimed_epsilon;
};

struct ScoreAudit {
  /// With the stated confidence, the run's epsilon at `delta` is at least this.
  double epsilon_lower_bound = 0;
  double delta = 0;
  double confidence = 0;
  std::optional<double> claimed_epsilon;
  std::int64_t canaries = 0;
  std::int64_t included = 0;
  /// Of the threshold that gave the bound.
  std::int64_t guesses = 0;
  std::int64_t correct_guesses = 0;
  /// They share the chance of error, so the bound holds for the best of them.
  std::int64_t thresholds_tried = 0;
  /// Holds `claimed_epsilon` if the bound is above the claim.
  std::vector<Finding> findings;

  std::string to_json() const;
  std::string to_text() const;
};

/// The one-run bound of Steinke, Nasr and Jagielski (arXiv 2305.08846). The order of the canaries
/// does not matter. Throws std::invalid_argument if no fair coin could have included them.
ScoreAudit audit_scores(std::span<const CanaryScore> canaries, const ScoreAuditOptions& options);
/// The same for a CSV file with the columns included and score.
ScoreAudit audit_scores(const std::filesystem::path& path, const ScoreAuditOptions& options);

}  // namespace shoal
