#include "privacy/ledger/summary.h"

#include "privacy/base/text.h"
#include "privacy/report/independence.h"

namespace shoal::ledger {

Report report_on(const RunRecord& run) {
  Report report = make_report(run.info.plan, run.charged);
  report.clipping = run.info.clipping;
  report.lost_steps = run.lost_steps;
  reporting::show_independence(report, run.info.independence);
  if (!run.info.secure) {
    report.mark_insecure();
  }
  if (run.lost_steps > 0) {
    report.warnings.push_back(detail::text(
        "Lost steps: ", run.lost_steps, " of the ", run.charged,
        " steps that are charged did not train these weights, as the run was resumed from an ",
        "earlier checkpoint or skipped to a new epoch or period. They still count towards "
        "epsilon."));
  }
  if (run.assumed_no_lost_steps) {
    report.caveats.emplace_back("this run resumed without its ledger, so steps may be missing");
    report.warnings.emplace_back(
        "The run was resumed without its ledger, under assume_no_lost_steps. Any step taken after "
        "that checkpoint was saved is not counted.");
  }
  if (run.info.outside_updates) {
    report.caveats.emplace_back(
        "this run also had updates without noise, which epsilon does not cover");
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
    report.caveats.emplace_back("this run lost the guarantee");
    report.void_guarantee(run.void_reason);
  }
  return report;
}

}  // namespace shoal::ledger
