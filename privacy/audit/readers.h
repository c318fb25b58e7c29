#pragma once

#include <vector>

#include "privacy/audit/line_reader.h"
#include "privacy/audit/trace_log.h"
#include "shoal/privacy/audit.h"

// The files that an audit takes. Whatever is ambiguous or broken throws FileError.
namespace shoal::detail {

// CSV or JSON Lines, with at least one step.
TraceLog read_trace(LineReader& lines, const TraceFormat& format = {});

std::vector<CanaryScore> read_scores(LineReader& lines);

}  // namespace shoal::detail
