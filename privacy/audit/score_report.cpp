#include <cmath>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>

#include "shoal/privacy/audit.h"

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
  return json.dump(2);
}

std::string ScoreAudit::to_text() const {
  std::ostringstream out;
  out << "Lower bound on epsilon: " << std::floor(epsilon_lower_bound * 1000) / 1000
      << " at delta = " << delta << ", with confidence " << confidence << '\n'
      << "Canaries: " << canaries << ", of which " << included << " were included\n"
      << "Best of " << thresholds_tried << " thresholds: " << correct_guesses << " of " << guesses
      << " guesses right\n";
  for (const Finding& finding : findings) {
    out << "Finding (" << finding.kind << "): " << finding.message << '\n';
  }
  if (claimed_epsilon && findings.empty()) {
    out << "The claimed epsilon of " << *claimed_epsilon << " is not refuted.\n";
  }
  out << "The bound assumes that a fair coin included each canary, and that the scores were\n"
         "computed without knowing which. An audit can refute a claim but never prove it.\n";
  return out.str();
}

}  // namespace shoal
