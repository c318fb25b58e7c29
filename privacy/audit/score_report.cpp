#include "privacy/audit/score_report.h"

#include <nlohmann/json.hpp>

#include "privacy/accounting/figures.h"

namespace shoal {

std::string ScoreAudit::to_json() const {
  nlohmann::ordered_json json{{"epsilon_lower_bound", epsilon_lower_bound},
                              {"delta", delta},
                              {"confidence", confidence},
                              {"canaries", canaries},
                              {"included", included},
                              {"guesses", guesses},
                              {"correct_guesses", correct_guesses},
                              {"thresholds_tried", thresholds_tried},
                              {"findings", nlohmann::ordered_json::array()}};
  if (claimed_epsilon) {
    json["claimed_epsilon"] = *claimed_epsilon;
  }
  for (const Finding& finding : findings) {
    json["findings"].push_back({{"kind", finding.kind}, {"message", finding.message}});
  }
  return json.dump();
}

std::string ScoreAudit::to_text() const {
  return detail::report_on_scores(*this).to_text();
}

Report detail::report_on_scores(const ScoreAudit& audit) {
  Report report;
  report.delta = audit.delta;
  report.details = {{"epsilon_lower_bound", audit.epsilon_lower_bound},
                    {"at_delta", accounting::exactly(audit.delta)},
                    {"confidence", accounting::exactly(audit.confidence)},
                    {"canaries", audit.canaries},
                    {"included", audit.included},
                    {"guesses", audit.guesses},
                    {"correct_guesses", audit.correct_guesses},
                    {"thresholds_tried", audit.thresholds_tried}};
  if (audit.claimed_epsilon) {
    report.details.push_back({"claimed_epsilon", accounting::exactly(*audit.claimed_epsilon)});
  }
  report.findings = audit.findings;
  report.assumptions = {
      "A fair coin included each canary, or left it out in the way that the claim's adjacency "
      "says.",
      "The scores were computed without knowing the coins."};
  report.not_covered = {"Stronger attacks. An audit can refute a claim but never prove it."};
  return report;
}

}  // namespace shoal
