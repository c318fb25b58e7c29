#include "privacy/audit/trace_summary.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <tuple>

#include "privacy/sampling/record_order.h"

namespace shoal::detail {
namespace {

void add_batch(TraceSummary& summary, std::span<const TraceRow> rows) {
  std::uint64_t hash = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    hash = mix(hash, rows[i].index);
    if (i > 0 && rows[i].index % 2 == 1 && rows[i].index - 1 == rows[i - 1].index) {
      ++summary.neighbouring_records;
    }
  }
  summary.batches.push_back(
      {rows.front().step - summary.origin, static_cast<std::int32_t>(rows.size()), hash});
}

void add_repeats(TraceSummary& summary, std::span<const TraceRow> uses, std::int64_t epoch_steps) {
  for (std::size_t i = 1; i < uses.size(); ++i) {
    const std::int32_t step = uses[i].step - summary.origin;
    const std::int32_t previous = uses[i - 1].step - summary.origin;
    if (step == previous) {
      summary.repeated_in_step.note(uses[i], uses[i - 1]);
    }
    if (step / epoch_steps == previous / epoch_steps) {
      summary.repeated_in_epoch.note(uses[i], uses[i - 1]);
    }
    if (step % 2 == 1 && step - 1 == previous) {
      ++summary.neighbouring_steps;
    }
  }
}

}  // namespace

TraceSummary summarize(std::span<TraceRow> rows, const Sampling& sampling, std::int32_t origin,
                       std::int64_t steps) {
  TraceSummary summary{
      .sampling = sampling, .origin = origin, .steps = steps, .rows = std::ssize(rows)};
  std::sort(rows.begin(), rows.end(), [](const TraceRow& a, const TraceRow& b) {
    return std::tie(a.step, a.index) < std::tie(b.step, b.index);
  });
  for_each_run(rows, &TraceRow::step, [&](auto batch) { add_batch(summary, batch); });

  std::sort(rows.begin(), rows.end(), [](const TraceRow& a, const TraceRow& b) {
    return std::tie(a.index, a.step, a.rank) < std::tie(b.index, b.step, b.rank);
  });
  const std::int64_t records = dataset_size(sampling);
  const std::int64_t epoch_steps = steps_per_epoch(sampling);
  std::int64_t unused = records;
  for_each_run(rows, &TraceRow::index, [&](std::span<const TraceRow> uses) {
    add_repeats(summary, uses, epoch_steps);
    const std::int64_t index = uses.front().index;
    if (index < 0 || index >= records) {
      std::ranges::for_each(uses, [&](const TraceRow& row) { summary.out_of_range.note(row); });
      return;
    }
    --unused;
    ++summary.records_by_uses[std::ssize(uses)];
    summary.from_first[std::bit_width<std::uint64_t>(index)] += std::ssize(uses);
    summary.from_last[std::bit_width<std::uint64_t>(records - 1 - index)] += std::ssize(uses);
  });
  if (unused > 0) {
    summary.records_by_uses[0] = unused;
  }
  return summary;
}

double largest_exposure(std::span<const TraceRow> rows,
                        const std::function<double(std::int32_t)>& weight) {
  double largest = 0;
  for_each_run(rows, &TraceRow::index, [&](std::span<const TraceRow> uses) {
    double exposure = 0;
    for_each_run(uses, &TraceRow::step, [&](std::span<const TraceRow> in_step) {
      exposure +=
          weight(in_step.front().step) * static_cast<double>(in_step.size() * in_step.size());
    });
    largest = std::max(largest, exposure);
  });
  return largest;
}

}  // namespace shoal::detail
