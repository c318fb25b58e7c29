#include "shoal/privacy/audit.h"

#include "privacy/base/require.h"
#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {
namespace {

constexpr const char* kAuditTraceDoc =
    R"(Holds a log of which records were in which step against the claim that sampling drew them.

The log is CSV (step, index and optionally rank) or JSON Lines, as record_trace() writes it. The
claim's arguments are Plan's, and its length is by default the log's. The report has findings, the
epsilon that holds, and details['claimed_epsilon']. An audit can refute a claim but never prove it.

A log that could mean two things raises FileError, which names the argument that settles it:
    step_column, index_column, epoch_column: The names of the columns or keys, if they are unusual.
    first_index: The index of the dataset's first record, 0 or 1.
    padding_index: An index, such as -1, that only fills up a batch.
    local_indices: Each rank's indices count within its own part of the dataset.
    step_labels: Step numbers such as 100, 110, 120 give only the order, and no step is left out.
    steps_restart: A new epoch begins wherever a rank's step number falls.
    as_written: Report the findings even if another reading of the log has none.)";

Report audit_python_trace(const std::filesystem::path& path, const Sampling& sampling, double delta,
                          double noise_multiplier, std::optional<std::int64_t> steps,
                          std::optional<double> epochs, const std::optional<std::string>& adjacency,
                          const std::string& unit, const std::vector<double>& noise_schedule,
                          const std::string& accountant, std::optional<double> claimed_epsilon,
                          const std::optional<std::string>& step_column,
                          const std::optional<std::string>& index_column,
                          const std::optional<std::string>& epoch_column, std::int64_t first_index,
                          std::optional<std::int64_t> padding_index, bool local_indices,
                          bool step_labels, bool steps_restart, bool as_written,
                          const Noise& noise) {
  return audit_trace(
      path, sampling,
      {.delta = delta,
       .steps = steps,
       .epochs = epochs,
       .noise_multiplier = noise_multiplier,
       .adjacency = adjacency ? std::optional(parse_adjacency(*adjacency)) : std::nullopt,
       .unit = unit,
       .noise_schedule = noise_schedule,
       .accountant = parse_accountant(accountant),
       .noise = noise},
      claimed_epsilon,
      {.step_column = step_column.value_or(""),
       .index_column = index_column.value_or(""),
       .epoch_column = epoch_column.value_or(""),
       .first_index = first_index,
       .padding_index = padding_index,
       .local_indices = local_indices,
       .step_labels = step_labels,
       .steps_restart = steps_restart,
       .as_written = as_written});
}

using Numbers = Annotated<"collections.abc.Iterable[typing.SupportsFloat]">;

ScoreAudit audit_python_scores(const Numbers& included, const Numbers& scores, double delta,
                               double confidence, std::optional<double> claimed_epsilon) {
  const auto coins = list_of<double>(included, "included must be booleans");
  const auto values = list_of<double>(scores, "scores must be numbers");
  detail::require(coins.size() == values.size(), "included has ", coins.size(),
                  " entries and scores has ", values.size(), "; give one of each for every canary");
  std::vector<CanaryScore> canaries(coins.size());
  for (std::size_t i = 0; i < coins.size(); ++i) {
    detail::require(coins[i] == 0 || coins[i] == 1, "included must be 1 or 0, got ", coins[i]);
    canaries[i] = {coins[i] == 1, values[i]};
  }
  return without_gil([&] { return audit_scores(canaries, {delta, confidence, claimed_epsilon}); });
}

using ScoreState =
    std::tuple<double, double, double, std::optional<double>, std::int64_t, std::int64_t,
               std::int64_t, std::int64_t, std::int64_t, std::vector<Finding>>;

// The binding stops compiling when a field is added.
auto fields_of(auto& audit) {
  auto& [bound, delta, confidence, claimed, canaries, included, guesses, correct, thresholds,
         findings] = audit;
  return std::tie(bound, delta, confidence, claimed, canaries, included, guesses, correct,
                  thresholds, findings);
}

ScoreState score_state(const ScoreAudit& audit) {
  return fields_of(audit);
}

ScoreAudit scores_from_state(const ScoreState& state) {
  ScoreAudit audit;
  fields_of(audit) = state;
  return audit;
}

}  // namespace

void bind_audit(py::module_& module) {
  module.def("audit_trace", &audit_python_trace, "path"_a, "sampling"_a, py::kw_only(), "delta"_a,
             "noise_multiplier"_a, "steps"_a = py::none(), "epochs"_a = py::none(),
             "adjacency"_a = py::none(), "unit"_a = "record", "noise_schedule"_a = py::tuple(),
             "accountant"_a = "pld", "claimed_epsilon"_a = py::none(), "step_column"_a = py::none(),
             "index_column"_a = py::none(), "epoch_column"_a = py::none(), "first_index"_a = 0,
             "padding_index"_a = py::none(), "local_indices"_a = false, "step_labels"_a = false,
             "steps_restart"_a = false, "as_written"_a = false, "noise"_a = "independent",
             ReleaseGil(), kAuditTraceDoc);

  py::class_<ScoreAudit>(module, "ScoreAudit", "What canaries show. str() gives it in words.")
      .def_readonly("epsilon_lower_bound", &ScoreAudit::epsilon_lower_bound,
                    "With the stated confidence, the run's epsilon at delta is at least this.")
      .def_readonly("delta", &ScoreAudit::delta)
      .def_readonly("confidence", &ScoreAudit::confidence)
      .def_readonly("claimed_epsilon", &ScoreAudit::claimed_epsilon)
      .def_readonly("canaries", &ScoreAudit::canaries)
      .def_readonly("included", &ScoreAudit::included)
      .def_readonly("guesses", &ScoreAudit::guesses, "Of the threshold that gave the bound.")
      .def_readonly("correct_guesses", &ScoreAudit::correct_guesses)
      .def_readonly("thresholds_tried", &ScoreAudit::thresholds_tried)
      .def_readonly("findings", &ScoreAudit::findings, "Not empty if the claim is refuted.")
      .def("to_json", &ScoreAudit::to_json, "One JSON object.")
      .def("__str__", &ScoreAudit::to_text)
      .def(py::pickle(&score_state, &scores_from_state));
  module.def(
      "audit_scores",
      [](const std::filesystem::path& path, double delta, double confidence,
         std::optional<double> claimed_epsilon) {
        return audit_scores(path, {delta, confidence, claimed_epsilon});
      },
      "path"_a, py::kw_only(), "delta"_a, "confidence"_a = 0.95, "claimed_epsilon"_a = py::none(),
      ReleaseGil(),
      "A lower bound on epsilon from a CSV file with the columns included and score.");
  module.def("audit_scores", &audit_python_scores, "included"_a, "scores"_a, py::kw_only(),
             "delta"_a, "confidence"_a = 0.95, "claimed_epsilon"_a = py::none(),
             "The same from two sequences. A fair coin must have included each canary.");
}

}  // namespace shoal::python
