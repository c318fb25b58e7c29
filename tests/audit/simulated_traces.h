#pragma once

#include <cstdint>
#include <vector>

#include "privacy/audit/trace_checks.h"
#include "privacy/sampling/batch_source.h"

namespace shoal::testing {

using Batches = std::vector<std::vector<std::int64_t>>;

inline Batches drawn_batches(const Sampling& sampling, std::int64_t steps, std::uint64_t seed) {
  const detail::BatchSource source(sampling, Key::insecure_from_seed(seed));
  Batches batches(steps);
  for (std::int64_t step = 0; step < steps; ++step) {
    batches[step] = source.batch_at(step);
  }
  return batches;
}

inline std::vector<Finding> findings_on(const Batches& batches, const Sampling& claim) {
  std::vector<detail::TraceRow> rows;
  for (std::int32_t step = 0; step < std::ssize(batches); ++step) {
    for (const std::int64_t index : batches[step]) {
      rows.push_back({.step = step, .index = index});
    }
  }
  return detail::check_trace(detail::summarize(rows, claim, 0, std::ssize(batches))).list();
}

// How many of `logs` honest logs of one sampler draw a finding. `sampler` counts Sampling's
// alternatives. The logs have 1 to 1,000 records, batches of any size, and 1 to 200 steps.
inline int false_alarms(std::size_t sampler, int logs) {
  const std::vector<std::pair<std::int64_t, std::int64_t>> sizes{
      {1, 1}, {2, 1}, {4, 2}, {10, 1}, {10, 9}, {20, 20}, {30, 4}, {101, 32}, {320, 32}, {1000, 3}};
  const std::vector<std::int64_t> lengths{1, 2, 3, 7, 16, 40, 200};
  int alarms = 0;
  for (int log = 0; log < logs; ++log) {
    const auto [records, batch] = sizes[log % sizes.size()];
    const std::vector<Sampling> samplings{
        Poisson{records, batch},
        TruncatedPoisson{records, batch, std::max<std::int64_t>(1, batch + 2L * (log % 3) - 2)},
        FixedSize{records, batch}, Shuffle{records, batch, log % 3 == 0},
        BallsInBins{records, batch}};
    const Sampling& sampling = samplings.at(sampler);
    const Batches batches = drawn_batches(sampling, lengths[log % lengths.size()], log);
    alarms += findings_on(batches, sampling).empty() ? 0 : 1;
  }
  return alarms;
}

}  // namespace shoal::testing
