#include "privacy/ledger/summary.h"

#include <limits>

#include "privacy/base/require.h"
#include "privacy/report/independence.h"

namespace shoal::ledger {
namespace {

using detail::text;

// Empty if the two guarantees are about the same pairs of datasets.
std::string why_incomparable(const Plan& plan, const Plan& other) {
  if (plan.unit() != other.unit()) {
    return text("privacy units differ (", plan.unit(), " and ", other.unit(), ")");
  }
  if (plan.adjacency() != other.adjacency()) {
    return text("adjacencies differ (", name_of(plan.adjacency()), " and ",
                name_of(other.adjacency()), ")");
  }
  return {};
}

}  // namespace

Report report_on(const RunRecord& run) {
  Report report = make_report(run.info.plan, run.charged);
  report.clipping = run.info.clipping;
  report.lost_steps = run.lost_steps;
  reporting::show_independence(report, run.info.independence);
  if (!run.info.secure) {
    report.mark_insecure();
  }
  if (run.assumed_no_lost_steps) {
    report.warnings.emplace_back(
        "The run was resumed without its ledger, under assume_no_lost_steps. Any step taken after "
        "that checkpoint was saved is not counted.");
  }
  if (run.info.outside_updates) {
    report.warnings.emplace_back(
        "The weights were also trained between the steps, on gradients without clipping or noise. "
        "Epsilon does not cover those updates: if they used the private data, no guarantee holds.");
  }
  if (run.charged_for_torn_line) {
    report.warnings.emplace_back(
        "A line of the ledger was torn, so this run was charged the most that it could have "
        "reserved.");
  }
  if (!run.void_reason.empty()) {
    report.void_guarantee(run.void_reason);
  }
  return report;
}

void add_total(Report& report, const std::vector<RunRecord>& runs) {
  if (runs.size() < 2) {
    return;
  }
  const Plan& own = *report.plan;
  std::vector<PrivacyEvent> spent;
  std::vector<PrivacyEvent> planned;
  std::int64_t voided = 0;
  std::int64_t seeded = 0;
  std::int64_t assumed = 0;
  std::int64_t trained_outside = 0;
  std::int64_t weakest = 0;
  Independence weakest_level = parse_independence(report.independence);
  for (std::int64_t number = 1; number <= std::ssize(runs); ++number) {
    const RunRecord& run = runs[number - 1];
    const Plan& plan = run.info.plan;
    voided = run.void_reason.empty() ? voided : number;
    trained_outside = run.info.outside_updates ? number : trained_outside;
    if (run.charged == 0) {
      continue;
    }
    if (const std::string reason = why_incomparable(own, plan); !reason.empty()) {
      report.total_epsilon_note = text("This run and run ", number,
                                       " of the ledger cannot be combined: their ", reason, ".");
      return;
    }
    seeded = run.info.secure ? seeded : number;
    assumed = run.assumed_no_lost_steps ? number : assumed;
    if (run.info.independence < weakest_level) {
      weakest = number;
      weakest_level = run.info.independence;
    }
    spent.push_back(plan.event(run.charged));
    planned.push_back(plan.event(plan.steps()));
  }
  if (voided != 0) {
    report.total_epsilon = std::numeric_limits<double>::infinity();
    report.total_epsilon_note = text("No guarantee holds for run ", voided, " of the ledger.");
    return;
  }

  const auto epsilon_of = [&](const std::vector<PrivacyEvent>& events) {
    return events.empty() ? 0 : PrivacyCurve(events, own.adjacency()).epsilon(report.delta);
  };
  report.total_epsilon = epsilon_of(spent);
  report.total_epsilon_note =
      text("All ", runs.size(), " runs of the ledger together, if no run's noise, sampling or ",
           "length was chosen from what another showed.");
  if (spent != planned) {
    report.details.push_back({"planned_total_epsilon", epsilon_of(planned)});
  }
  if (seeded != 0) {
    report.total_epsilon_note += text(" Run ", seeded, " had a seeded key, which is not secure.");
  }
  if (assumed != 0) {
    report.total_epsilon_note += text(" Run ", assumed, " was resumed without its ledger.");
  }
  if (trained_outside != 0) {
    report.total_epsilon_note +=
        text(" Run ", trained_outside, " also had updates without noise, which it does not cover.");
  }
  if (weakest != 0) {
    report.total_epsilon_note +=
        text(" In run ", weakest, ", independence was only ", name_of(weakest_level), ".");
  }
}

}  // namespace shoal::ledger
