#pragma once

#include <cstdint>
#include <vector>

#include "privacy/audit/line_reader.h"
#include "shoal/privacy/audit.h"

// The files that an audit takes. Whatever is ambiguous or broken throws FileError.
namespace shoal::detail {

// One record that one rank used in one step.
struct TraceRow {
  std::int32_t step = 0;
  std::int32_t rank = 0;
  std::int64_t index = 0;
  bool operator==(const TraceRow&) const = default;
};

struct Trace {
  static constexpr std::int32_t kMaxStep = 2'000'000'000;

  std::vector<TraceRow> rows;
  // The lowest and highest step that the file names, even with an empty batch.
  std::int32_t first_step = kMaxStep;
  std::int32_t last_step = -1;
};

// CSV or JSON Lines, with at least one step.
Trace read_trace(LineReader& lines);

std::vector<CanaryScore> read_scores(LineReader& lines);

}  // namespace shoal::detail
