#include "privacy/audit/score_report.h"
#include "shoal/privacy/audit.h"
#include "src/cli/claim.h"

namespace shoal::cli {
namespace {

Outcome run_audit_scores(const Arguments& arguments) {
  ScoreAuditOptions options{.delta = *arguments.number("--delta"),
                            .claimed_epsilon = claimed_epsilon_of(arguments)};
  options.confidence = arguments.number("--confidence").value_or(options.confidence);
  const ScoreAudit audit = audit_scores(std::filesystem::path(*arguments.text("FILE")), options);
  Outcome outcome(detail::report_on_scores(audit));
  outcome.json = audit.to_json();
  return outcome;
}

}  // namespace

Command audit_scores_command() {
  return {"audit scores",
          "A lower bound on epsilon from the canaries of one run",
          "  shoal audit scores canaries.csv --delta 1e-5 --claimed-epsilon 2\n",
          {{"FILE", "",
            "CSV (included,score), where a fair coin included each canary; - is standard input. "
            "At most 50 million rows and 4 GB",
            true},
           {"--delta", "D", "The claim's delta", true},
           {"--confidence", "C", "Between 0 and 1 (default: 0.95)"},
           {"--claimed-epsilon", "E", "Exit with 1 if the bound is above this figure"}},
          run_audit_scores};
}

}  // namespace shoal::cli
