#include "privacy/report/tables.h"

#include <algorithm>
#include <cmath>

#include "privacy/accounting/figures.h"
#include "privacy/base/text.h"
#include "privacy/noise/correlation.h"
#include "privacy/report/guarantee.h"
#include "privacy/report/independence.h"
#include "privacy/report/opening.h"
#include "privacy/sampling/traits.h"

namespace shoal::reporting {
namespace {

using accounting::exactly;
using accounting::rounded_down;
using accounting::rounded_up;
using detail::text;

std::string adjacency_text(const std::string& adjacency, const std::string& unit) {
  const char* change = adjacency == "add_remove" ? " added or removed"
                       : adjacency == "zero_out" ? " made to contribute nothing"
                                                 : " exchanged for another";
  return text(adjacency, " (one ", unit, change, ")");
}

std::string steps_text(std::int64_t steps, std::int64_t planned) {
  return steps == planned ? text(steps) : text(steps, " of ", planned);
}

std::string sampler_text(const Report& report) {
  std::string words = report.sampler;
  if (report.dataset_size > 0) {
    words += text(", batch size ", report.batch_size, ", dataset size ", report.dataset_size);
  }
  if (report.plan) {
    const auto [max_batch_size, drop_last] = detail::own_settings_of(report.plan->sampling());
    words += max_batch_size ? text(", batches cut to ", *max_batch_size) : "";
    words += drop_last.value_or(false) ? ", short batch dropped" : "";
  }
  return words;
}

std::string noise_text(const Report& report) {
  // Up, so that whoever copies it gets no less noise than was accounted.
  std::string words = rounded_up(report.noise_multiplier, 6);
  if (report.plan && !report.plan->noise_schedule().empty()) {
    const auto [least, most] = std::ranges::minmax(report.plan->noise_schedule());
    words += text(", times a schedule of ", report.plan->noise_schedule().size(), " factors from ",
                  least, " to ", most);
  }
  return words;
}

std::vector<Outline::Row> figures_of(const Report& report) {
  std::vector<Outline::Row> rows;
  if (dataset_guarantee(report)) {
    rows.push_back(
        {"epsilon", text(rounded_up(report.epsilon), " at delta = ", exactly(report.delta),
                         " (for someone who sees no other run)")});
  }
  if (report.steps != report.planned_steps) {
    rows.push_back(
        {"planned epsilon", rounded_up(report.planned_epsilon) +
                                " (quote this one if the run stops because of what it showed)"});
  }
  if (report.nominal_epsilon) {
    const bool named = report.plan && report.plan->account_as();
    rows.push_back(
        {"nominal epsilon",
         text(rounded_up(*report.nominal_epsilon), " (no guarantee",
              named ? text(": as if drawn by ", name_of(*report.plan->account_as())) : "", ")")});
  }
  if (report.epsilon_lower_bound) {
    rows.push_back({"epsilon lower bound",
                    rounded_down(*report.epsilon_lower_bound) + " (no analysis can claim less)"});
  }
  return rows;
}

std::vector<Outline::Row> settings_of(const Report& report) {
  std::vector<Outline::Row> rows{
      {"privacy unit", "one " + report.unit},
      {"adjacency", adjacency_text(report.adjacency, report.unit)},
      {"sampler", sampler_text(report)},
      {"steps", steps_text(report.steps, report.planned_steps)},
      {"noise", detail::in_words(report.noise)},
      {"noise multiplier", noise_text(report)},
      {"accountant",
       report.accountant + (report.accountant == "rdp" ? " (Renyi differential privacy)"
                                                       : " (privacy loss distributions)")}};
  if (report.lost_steps > 0) {
    rows.push_back(
        {"lost steps",
         text(report.lost_steps,
              " (charged, but not in the weights: a crash came before they were saved)")});
  }
  if (!report.clipping.empty()) {
    rows.push_back({"clipping", report.clipping});
  }
  rows.push_back({"independence", independence_in_brief(report)});
  return rows;
}

Outline::Row row_of(const Detail& detail) {
  std::string label = detail.name;
  std::ranges::replace(label, '_', ' ');
  if (const auto* flag = std::get_if<bool>(&detail.value)) {
    return {label, *flag ? "yes" : "no"};
  }
  if (const auto* number = std::get_if<double>(&detail.value)) {
    return {label, detail.name.ends_with("lower_bound") ? rounded_down(*number, 6)
                                                        : rounded_up(*number, 6)};
  }
  return {label, std::visit([](const auto& value) { return text(value); }, detail.value)};
}

// Details that programs read, and that another table already shows.
bool is_shown_elsewhere(const Detail& detail, const Report& report) {
  return (detail.name == "planned_total_epsilon" && report.planned_total_epsilon) ||
         ((detail.name == "run" || detail.name == "runs") && !report.runs.empty());
}

// Says only what sets the run apart from the guarantee for the dataset.
std::string description_of(const LedgerRun& run, const Guarantee& dataset) {
  const bool apart = dataset.source == Guarantee::Source::no_total;
  std::string words = text(run.purpose, ", ", run.sampler, ", independence ", run.independence);
  words += detail::correlated_in(run.noise) != nullptr ? ", correlated noise" : "";
  words += apart || run.delta != dataset.delta ? ", delta = " + exactly(run.delta) : "";
  words += apart || run.adjacency != dataset.adjacency ? ", " + run.adjacency : "";
  words += apart || run.unit != dataset.unit ? ", for one " + run.unit : "";
  words += run.lost_steps > 0 ? text(", lost steps: ", run.lost_steps) : "";
  return words;
}

}  // namespace

Outline::Section table_of_runs(const Report& report) {
  Outline::Section table{.title = "Runs, each by itself",
                         .columns = {"run", "epsilon", "steps", "description"}};
  const Guarantee dataset = dataset_guarantee(report).value_or(run_guarantee(report));
  for (const LedgerRun& run : report.runs) {
    std::string epsilon = rounded_up(run.epsilon);
    epsilon += run.planned_epsilon > run.epsilon ? " of " + rounded_up(run.planned_epsilon) : "";
    table.rows.push_back({text(run.number), epsilon, steps_text(run.steps, run.planned_steps),
                          description_of(run, dataset)});
  }
  return table;
}

Outline::Section table_of_totals(const Report& report) {
  Outline::Section table{.title = "All runs together"};
  std::vector<Outline::Row>& rows = table.rows;
  const auto dataset = dataset_guarantee(report);
  if (!dataset) {
    return table;
  }
  if (const auto& budget = report.budget) {
    rows.push_back(
        {"budget",
         text("epsilon = ", exactly(budget->epsilon), " at delta = ", exactly(budget->delta),
              std::isinf(dataset->epsilon)
                  ? " (no guarantee, since a run has none)"
                  : " (the guarantee: no run that would exceed it is admitted)")});
    rows.push_back({"budget used", text(percent_rounded_up(budget->used_share),
                                        " (by the admitted plans, counted at Renyi order ",
                                        budget->order, "; not a share of epsilon)")});
  }
  const std::string note =
      report.total_epsilon_note.empty() ? "" : " (" + report.total_epsilon_note + ")";
  const auto total = total_guarantee(report);
  if (total) {
    const bool apart = total->adjacency != dataset->adjacency;
    rows.push_back(
        {"total epsilon", text(rounded_up(total->epsilon), " at delta = ", exactly(total->delta),
                               apart ? " under " + total->adjacency : "", note)});
  } else if (!note.empty()) {
    rows.push_back({"total epsilon", "none" + note});
  }
  if (report.planned_total_epsilon > report.total_epsilon) {
    rows.push_back({"planned total", rounded_up(report.planned_total_epsilon.value_or(0)) +
                                         " (if every run goes to the end of its plan)"});
  }
  if (total && dataset->source == Guarantee::Source::budget) {
    rows.push_back({"best attack", text("Only if the total holds: at a 1% false-alarm rate, ",
                                        most_hits(report, *total))});
  }
  if (std::isfinite(dataset->epsilon)) {
    rows.push_back({"adjacency", adjacency_text(dataset->adjacency, dataset->unit)});
  }
  return table;
}

Outline::Section table_of_details(const Report& report) {
  Outline::Section table{.title = "Details"};
  if (describes_run(report)) {
    table.title = dataset_guarantee(report) ? run_alone(report) : table.title;
    table.rows = figures_of(report);
    std::ranges::move(settings_of(report), std::back_inserter(table.rows));
  }
  for (const Detail& detail : report.details) {
    if (!is_shown_elsewhere(detail, report)) {
      table.rows.push_back(row_of(detail));
    }
  }
  return table;
}

}  // namespace shoal::reporting
