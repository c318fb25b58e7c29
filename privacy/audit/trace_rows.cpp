#include "privacy/audit/trace_rows.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "privacy/audit/trace_checks.h"

namespace shoal::detail {
namespace {

// One for each line of the log.
using Counters = std::vector<std::int32_t>;

// Empty if the log has no such column.
Counters counters_in(const TraceLog& log, const std::string& name) {
  const LogColumn* const column = log.find(name);
  Counters counters(column && column->could_count() ? log.lines : 0);
  for (std::size_t line = 0; line < counters.size(); ++line) {
    counters[line] = static_cast<std::int32_t>((*column)[line]);
  }
  return counters;
}

Counters epochs_by_order(const Counters& steps, const Counters& ranks) {
  struct Place {
    std::int32_t epoch = 0;
    std::int32_t step = 0;
  };
  std::map<std::int32_t, Place> places;
  Counters epochs(steps.size());
  for (std::size_t line = 0; line < steps.size(); ++line) {
    Place& place = places[ranks.empty() ? 0 : ranks[line]];
    place = {place.epoch + (steps[line] < place.step ? 1 : 0), steps[line]};
    epochs[line] = place.epoch;
  }
  return epochs;
}

// Where empty batches are likely, labels at even distances keep the gaps that those leave.
void replace_labels(Counters& steps, double empty) {
  Counters labels;
  std::ranges::unique_copy(steps, std::back_inserter(labels));
  std::ranges::sort(labels);
  labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
  std::int32_t stride = 0;
  for (const std::int32_t label : labels) {
    stride = std::gcd(stride, label - labels.front());
  }
  const bool keep_gaps = empty > kLikelyEmpty && stride > 0;
  for (std::int32_t& step : steps) {
    step = keep_gaps
               ? (step - labels.front()) / stride
               : static_cast<std::int32_t>(std::ranges::lower_bound(labels, step) - labels.begin());
  }
}

struct EpochSpan {
  std::int32_t first = kMaxLoggedStep;
  std::int32_t last = 0;
  // What makes one of its steps a step of the run.
  std::int64_t offset = 0;
};
using EpochSpans = std::map<std::int32_t, EpochSpan>;

EpochSpans spans_of(const Counters& epochs, const Counters& steps) {
  EpochSpans spans;
  for (std::size_t line = 0; line < epochs.size(); ++line) {
    EpochSpan& span = spans[epochs[line]];
    span = {std::min(span.first, steps[line]), std::max(span.last, steps[line])};
  }
  return spans;
}

// Steps that run on may share one step between two epochs, where gradients are accumulated.
bool steps_start_again(const EpochSpans& spans) {
  constexpr std::int32_t kUnixTime = 1'000'000'000;
  if (spans.size() < 2 || spans.begin()->first > kUnixTime) {
    return false;
  }
  const EpochSpan& earliest = spans.begin()->second;
  return std::any_of(std::next(spans.begin()), spans.end(), [&](const auto& later) {
    return later.second.first < earliest.last || later.second.first == earliest.first;
  });
}

// An epoch is given its full length wherever empty batches can explain a short one, and an epoch
// that the log skips keeps its place. Both err towards more steps.
void place_epochs(EpochSpans& spans, const Sampling& sampling) {
  const double empty = chance_of_empty_step(sampling);
  const auto count = static_cast<double>(spans.size());
  const auto could_be_empty = [empty](double steps) { return std::pow(empty, steps) >= 1e-9; };
  EpochSpan all;
  for (const auto& [epoch, span] : spans) {
    all = {std::min(all.first, span.first), std::max(all.last, span.last)};
  }
  const std::int64_t planned = steps_per_epoch(sampling);
  const bool from_zero =
      all.first == 0 || (all.last < planned && std::pow(empty, count) >= kTestLevel);
  const std::int32_t origin = from_zero ? 0 : 1;
  std::int64_t full = all.last + 1 - origin;
  if (full < planned &&
      std::pow(empty, static_cast<double>(planned - full) * (count - 1)) >= kTestLevel) {
    full = std::min<std::int64_t>(planned, kMaxLoggedStep);
  }
  std::int64_t start = 0;
  std::int64_t next_epoch = std::min(1, spans.begin()->first);
  for (auto& [epoch, span] : spans) {
    start += (epoch - next_epoch) * full;
    span.offset = start - origin;
    const std::int64_t logged = span.last + 1 - origin;
    start += could_be_empty(static_cast<double>(full - logged)) ? full : logged;
    next_epoch = epoch + 1;
  }
}

// False, with the steps as they were, if they do not restart.
bool count_through_epochs(Counters& steps, const Counters& epochs, const TraceLog& log,
                          const Sampling& sampling) {
  EpochSpans spans = spans_of(epochs, steps);
  if (!steps_start_again(spans)) {
    return false;
  }
  place_epochs(spans, sampling);
  if (const EpochSpan& last = spans.rbegin()->second; last.offset + last.last > kMaxLoggedStep) {
    throw FileError(text(log.file, " has more steps in all its epochs than the limit of ",
                         kMaxLoggedStep, "; number the epochs and their steps from 0"));
  }
  for (std::size_t line = 0; line < steps.size(); ++line) {
    steps[line] = static_cast<std::int32_t>(steps[line] + spans[epochs[line]].offset);
  }
  return true;
}

}  // namespace

std::int64_t ranks_in(const TraceLog& log) {
  const LogColumn* const ranks = log.find(log.rank_column);
  return ranks && ranks->could_count()
             ? ranks->highest() + 1 - std::min<std::int64_t>(1, ranks->lowest())
             : 1;
}

Trace rows_of(const TraceLog& log, const TraceFormat& format, const Sampling& sampling) {
  const LogColumn& indices = *log.find(format.index_column);
  if (!indices.problem().empty()) {
    throw FileError(indices.problem());
  }
  const Counters ranks = counters_in(log, log.rank_column);
  Counters steps = counters_in(log, format.step_column);
  const auto replace_any_labels = [&] {
    if (format.step_labels) {
      replace_labels(steps, chance_of_empty_step(sampling));
    }
  };
  replace_any_labels();
  const bool restarted = count_through_epochs(
      steps,
      format.steps_restart ? epochs_by_order(steps, ranks) : counters_in(log, format.epoch_column),
      log, sampling);
  if (restarted) {
    replace_any_labels();  // The epochs' numbers may leave gaps too.
  }

  const auto [first, last] = std::ranges::minmax(steps);
  Trace trace{
      .first_step = first, .last_step = last, .renumbered = restarted || format.step_labels};
  const std::int64_t parts = format.local_indices ? ranks_in(log) : 1;
  const std::int32_t first_rank = parts > 1 ? std::min(1, std::ranges::min(ranks)) : 0;
  trace.rows.reserve(indices.size());
  for (std::size_t line = 0; line < log.lines; ++line) {
    const std::int32_t rank = ranks.empty() ? 0 : ranks[line];
    for (std::size_t i = indices.start_of(line); i < indices.start_of(line + 1); ++i) {
      if (indices[i] == format.padding_index) {
        continue;
      }
      std::int64_t index = std::max(indices[i], INT64_MIN + 1) - format.first_index;
      // Every sampler treats all records alike, so it does not matter which of them a part holds.
      if (parts > 1 && index >= 0 && index < INT64_MAX / parts) {
        index = index * parts + (rank - first_rank);
      }
      trace.rows.push_back({steps[line], rank, index});
    }
  }
  return trace;
}

}  // namespace shoal::detail
