#include <algorithm>
#include <optional>

#include "privacy/audit/trace_checks.h"
#include "privacy/sampling/traits.h"

namespace shoal::detail {
namespace {

void check_exact_sizes(const TraceSummary& trace, Findings& findings) {
  const std::int64_t batch = batch_size(trace.sampling);
  const std::int64_t epoch_steps = steps_per_epoch(trace.sampling);
  const bool ends_short = traits_of(trace.sampling).once_per_epoch;
  const auto due_at = [&](std::int64_t step) {
    return ends_short ? std::min(batch, dataset_size(trace.sampling) - step % epoch_steps * batch)
                      : batch;
  };
  std::int64_t right = 0;
  std::int64_t first_wrong = 0;
  std::int64_t its_size = 0;
  for (const TraceSummary::Batch& found : trace.batches) {
    const bool is_right = found.size == due_at(found.step);
    right += is_right ? 1 : 0;
    if (found.step == first_wrong && is_right) {
      ++first_wrong;
    } else if (found.step == first_wrong) {
      its_size = found.size;
    }
  }
  if (right < trace.steps) {
    findings.add("batch_size", trace.steps - right, " of ", trace.steps,
                 " steps have the wrong size: step ", first_wrong + trace.origin, " has ", its_size,
                 " records over all ranks, where ", due_at(first_wrong), " are due");
  }
}

void check_cap(const TraceSummary& trace, std::int64_t cap, Findings& findings) {
  const auto is_over = [cap](const TraceSummary::Batch& batch) { return batch.size > cap; };
  if (const auto over = std::ranges::find_if(trace.batches, is_over); over != trace.batches.end()) {
    findings.add("batch_size", std::ranges::count_if(trace.batches, is_over), " of ", trace.steps,
                 " steps exceed max_batch_size ", cap, ": step ", over->step + trace.origin,
                 " has ", over->size, " records");
  }
}

void check_whole_epochs(const TraceSummary& trace, Findings& findings) {
  const std::int64_t epoch_steps = steps_per_epoch(trace.sampling);
  auto batch = trace.batches.begin();
  for (std::int64_t end = epoch_steps; end <= trace.steps; end += epoch_steps) {
    std::int64_t rows = 0;
    for (; batch != trace.batches.end() && batch->step < end; ++batch) {
      rows += batch->size;
    }
    if (rows < dataset_size(trace.sampling)) {
      findings.add("missing_in_epoch", "the epoch of steps ", end - epoch_steps + trace.origin,
                   " to ", end - 1 + trace.origin, " uses ", rows, " records, not all ",
                   dataset_size(trace.sampling));
      return;
    }
  }
}

std::string ranks_of(const TraceSummary::Offences& repeats) {
  return repeats.earlier.rank == repeats.example.rank
             ? ""
             : text(", on ranks ", repeats.earlier.rank, " and ", repeats.example.rank);
}

}  // namespace

void check_rules(const TraceSummary& trace, Findings& findings) {
  const Sampling& sampling = trace.sampling;
  const SamplerTraits traits = traits_of(sampling);
  if (const auto& outside = trace.out_of_range; outside.count > 0) {
    findings.add("index_out_of_range", "indices run from 0 to ", dataset_size(sampling) - 1,
                 ", but step ", outside.example.step, " has index ", outside.example.index,
                 " (rows outside: ", outside.count, ")");
  }
  if (traits.fixed_batch_sizes) {
    check_exact_sizes(trace, findings);
  }
  if (const auto cap = own_settings_of(sampling).max_batch_size) {
    check_cap(trace, *cap, findings);
  }
  if (const auto& repeats = trace.repeated_in_step; repeats.count > 0) {
    findings.add("repeated_in_step", "index ", repeats.example.index, " is in step ",
                 repeats.example.step, " more than once", ranks_of(repeats),
                 " (repeats in all: ", repeats.count, ")");
  }
  if (const auto& repeats = trace.repeated_in_epoch; repeats.count > 0 && traits.once_per_epoch) {
    findings.add("repeated_in_epoch", "index ", repeats.example.index, " is in step ",
                 repeats.earlier.step, " and again in step ", repeats.example.step,
                 " of the same epoch", ranks_of(repeats), " (repeats in all: ", repeats.count, ")");
  }
  // With fixed sizes, a missing record already shows as a wrong size.
  if (traits.once_per_epoch && !traits.fixed_batch_sizes) {
    check_whole_epochs(trace, findings);
  }
}

}  // namespace shoal::detail
