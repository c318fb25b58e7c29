#include "privacy/audit/trace_checks.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shoal::detail {

void Findings::append(const std::string& kind, const std::string& evidence) {
  const auto found = std::ranges::find(list_, kind, &Finding::kind);
  if (found == list_.end()) {
    list_.push_back({kind, evidence});
  } else {
    found->message += "; " + evidence;
  }
}

std::string Findings::describe_if_unlikely(double log_chance) {
  if (!(log_chance <= std::log(kTestLevel))) {
    return "";
  }
  return text(" (chance below 1e-", std::min(99.0, std::floor(-log_chance / std::numbers::ln10)),
              ")");
}

Findings check_trace(const TraceSummary& trace) {
  Findings findings;
  check_rules(trace, findings);
  check_laws(trace, findings);
  check_freshness(trace, findings);
  return findings;
}

}  // namespace shoal::detail
