#pragma once

#include <string>
#include <vector>

#include "privacy/audit/trace_log.h"

// The ways in which people write logs that an audit could take for something else.
namespace shoal::detail {

// Whether each line's number is one above that of the line before.
bool counts_lines(const LogColumn& column);
// Whether it would be so with the lines in another order, from 0 or from 1.
bool could_count_lines(const LogColumn& column);

// A random sample reaches far into the dataset, unlike labels or places in a batch.
bool looks_like_a_sample(const TraceLog& log, const LogColumn& column, std::int64_t records);

// The columns that `format` does not use, and that could hold the indices of `records` records.
std::vector<const LogColumn*> rival_indices(const TraceLog& log, const TraceFormat& format,
                                            std::int64_t records);

// Formats in which the log might have been meant, the nearest to `format` first. None changes a
// column that is named in `given`.
std::vector<TraceFormat> other_formats(const TraceLog& log, const TraceFormat& format,
                                       const TraceFormat& given, std::int64_t records);

// "if ..., give ...", with what the log must mean for `other` to be right in place of `format`.
std::string how_to_choose(const TraceFormat& other, const TraceFormat& format);

}  // namespace shoal::detail
