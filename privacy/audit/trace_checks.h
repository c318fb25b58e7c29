#pragma once

#include <string>
#include <vector>

#include "privacy/audit/trace_summary.h"
#include "privacy/base/require.h"
#include "shoal/privacy/report.h"

namespace shoal::detail {

// An honest log fails a statistical test, on either side, with at most this probability. No sampler
// faces more than 22 such sides, which bounds the false alarms at 4.4 in 10,000.
inline constexpr double kTestLevel = 2e-5;

// One finding for each kind, with all the evidence for it.
class Findings {
 public:
  template <typename... Parts>
  void add(const std::string& kind, const Parts&... evidence) {
    append(kind, text(evidence...));
  }
  // `log_chance` bounds how likely the evidence is if the claim is true.
  template <typename... Parts>
  bool add_if_unlikely(double log_chance, const std::string& kind, const Parts&... evidence) {
    const std::string chance = describe_if_unlikely(log_chance);
    if (!chance.empty()) {
      add(kind, evidence..., chance);
    }
    return !chance.empty();
  }

  const std::vector<Finding>& list() const { return list_; }

 private:
  void append(const std::string& kind, const std::string& evidence);
  static std::string describe_if_unlikely(double log_chance);

  std::vector<Finding> list_;
};

// Everything in the trace that speaks against its sampling.
Findings check_trace(const TraceSummary& trace);

// The parts of check_trace(): what the sampling never does, what it does only by a freak, and
// draws that come back.
void check_rules(const TraceSummary& trace, Findings& findings);
void check_laws(const TraceSummary& trace, Findings& findings);
void check_freshness(const TraceSummary& trace, Findings& findings);

// The chance that a record is drawn for a step, before any truncation.
double drawing_rate(const Sampling& sampling);

double chance_of_empty_step(const Sampling& sampling);
// Above this chance, a log is expected to have gaps.
inline constexpr double kLikelyEmpty = 1e-3;

// Whether neighbouring records share batches as they do in a random order.
void check_neighbouring_records(const TraceSummary& trace, double rate, const std::string& kind,
                                Findings& findings);

}  // namespace shoal::detail
