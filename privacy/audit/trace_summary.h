#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "privacy/audit/trace_rows.h"
#include "shoal/privacy/sampling.h"

namespace shoal::detail {

// What the checks need to know of a trace. Its size goes with the rows, never with the dataset or
// the number of steps. Steps count from 0, except in the example rows, which are the file's own.
struct TraceSummary {
  struct Batch {
    std::int32_t step;
    std::int32_t size;
    // Of the records, in any order.
    std::uint64_t hash;
  };
  struct Offences {
    std::int64_t count = 0;
    TraceRow example;
    // The row that the example repeats.
    TraceRow earlier;

    void note(const TraceRow& row, const TraceRow& repeated = {}) {
      if (count++ == 0 || row.step < example.step) {
        example = row;
        earlier = repeated;
      }
    }
  };

  Sampling sampling;
  // What the file calls step 0.
  std::int32_t origin = 0;
  std::int64_t steps = 0;
  std::int64_t rows = 0;
  // Those that are not empty, in order.
  std::vector<Batch> batches;

  Offences out_of_range;
  Offences repeated_in_step;
  Offences repeated_in_epoch;

  // How many records were used how often.
  std::map<std::int64_t, std::int64_t> records_by_uses;
  // How often records 2i and 2i + 1 shared a step, and steps 2t and 2t + 1 a record. These pairs do
  // not overlap, so under independent draws both counts are binomial.
  std::int64_t neighbouring_records = 0;
  std::int64_t neighbouring_steps = 0;
  // The rows by the bit width of their record's distance from the first record, and from the last.
  std::array<std::int64_t, 65> from_first{};
  std::array<std::int64_t, 65> from_last{};
};

// Leaves `rows` sorted by index, then step.
TraceSummary summarize(std::span<TraceRow> rows, const Sampling& sampling, std::int32_t origin,
                       std::int64_t steps);

// The largest sum, over one record's steps, of weight(step) times the square of its uses there.
// `rows` are as summarize() leaves them.
double largest_exposure(std::span<const TraceRow> rows,
                        const std::function<double(std::int32_t)>& weight);

}  // namespace shoal::detail
