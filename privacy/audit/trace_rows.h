#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "privacy/audit/trace_log.h"
#include "shoal/privacy/sampling.h"

namespace shoal::detail {

// One record that one rank used in one step.
struct TraceRow {
  std::int32_t step = 0;
  std::int32_t rank = 0;
  std::int64_t index = 0;
  bool operator==(const TraceRow&) const = default;
};

// Calls `visit` with each run of rows that agree in `field`.
template <typename Field>
void for_each_run(std::span<const TraceRow> rows, Field TraceRow::* field, const auto& visit) {
  while (!rows.empty()) {
    std::size_t length = 1;
    while (length < rows.size() && rows[length].*field == rows.front().*field) {
      ++length;
    }
    visit(rows.first(length));
    rows = rows.subspan(length);
  }
}

struct Trace {
  std::vector<TraceRow> rows;
  // The lowest and highest step that the file names, even with an empty batch.
  std::int32_t first_step = 0;
  std::int32_t last_step = 0;
  // The steps are not the file's own, and are known to count from 0.
  bool renumbered = false;
};

// What the log means in this format, whose columns it must have. Steps that restart in each epoch
// are counted through, for which `sampling` says whether an epoch may end in empty batches.
Trace rows_of(const TraceLog& log, const TraceFormat& format, const Sampling& sampling);

// How many ranks there are, if they count from 0 or from 1.
std::int64_t ranks_in(const TraceLog& log);

}  // namespace shoal::detail
