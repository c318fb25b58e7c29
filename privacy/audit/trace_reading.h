#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "privacy/audit/trace_checks.h"

namespace shoal::detail {

struct TraceClaim {
  Sampling sampling;
  // Set under correlated noise.
  std::optional<std::int64_t> period;
  std::optional<std::int64_t> steps;
};

// A log as it was understood, and how it then fares against the claim.
struct TraceReading {
  // Its rows are as summarize() leaves them.
  Trace trace;
  TraceSummary summary;
  Findings findings;
  // What was chosen where the log left a choice.
  std::vector<std::string> warnings;

  bool fits() const { return findings.list().empty(); }
};

// Reads the log as it stands. Throws FileError, naming the option that would settle it, if that
// refutes the claim and another ordinary reading does not. The other is never simply taken: it
// would lower epsilon on the strength of the very claim that is being tested.
TraceReading settled_reading(const TraceLog& log, const TraceFormat& given,
                             const TraceClaim& claim);

}  // namespace shoal::detail
