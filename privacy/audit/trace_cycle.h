#pragma once

#include <cstdint>
#include <span>

#include "privacy/audit/trace_checks.h"
#include "privacy/noise/filter.h"

// Traces of runs with correlated noise. Their `rows` are as summarize() leaves them.
namespace shoal::detail {

// As check_trace(), for batches that claim to be drawn in a cycle.
Findings check_cyclic_trace(const TraceSummary& trace, std::span<const TraceRow> rows,
                            std::int64_t period);

// A summary of the first `periods` periods, with `step_length` steps counted as one.
TraceSummary summary_of_periods(const TraceSummary& trace, std::span<const TraceRow> rows,
                                std::int64_t period, std::int64_t periods,
                                std::int64_t step_length);

// As largest_exposure(), under this filter, whatever steps the records were really in.
double largest_correlated_exposure(const TraceSummary& trace, std::span<const TraceRow> rows,
                                   const Filter& filter);

}  // namespace shoal::detail
