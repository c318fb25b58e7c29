#include "privacy/audit/trace_cycle.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "privacy/audit/tail_bounds.h"
#include "privacy/sampling/cycle.h"
#include "shoal/privacy/noise.h"

namespace shoal::detail {
namespace {

void check_period(std::span<const TraceRow> rows, std::int64_t period, Cycle cycle,
                  Findings& findings) {
  TraceSummary::Offences offences;
  for_each_run(rows, &TraceRow::index, [&](std::span<const TraceRow> uses) {
    const auto stray = std::ranges::find_if(
        uses, [&](const TraceRow& row) { return (row.step - uses.front().step) % period != 0; });
    if (stray != uses.end()) {
      offences.note(*stray, uses.front());
    }
  });
  if (offences.count > 0) {
    findings.add("period", "correlated noise needs each record's steps to lie multiples of ",
                 period, " apart, but index ", offences.example.index, " is in step ",
                 offences.earlier.step, " and in step ", offences.example.step,
                 " (such records in all: ", offences.count, ")",
                 cycle == Cycle::one_order
                     ? ". Every epoch must have the same order"
                     : ". A resumed run draws new groups, so audit each of its parts by itself");
  }
}

// Groups that follow the indices would all shift when a record is added or removed.
void check_groups(const TraceSummary& trace, std::span<const TraceRow> rows, std::int64_t period,
                  Findings& findings) {
  double pairs = 0;
  double together = 0;
  for (std::size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].index % 2 == 1 && rows[i].index - 1 == rows[i - 1].index) {
      ++pairs;
      together += (rows[i].step - rows[i - 1].step) % period == 0 ? 1 : 0;
    }
  }
  const double chance = 1 / static_cast<double>(period);
  if (pairs > 0 && period > 1) {
    findings.add_if_unlikely(log_binomial_tail(pairs, chance, together),
                             text("not_", name_of(trace.sampling)),
                             "records 2i and 2i + 1 share a group ", together, " times, where ",
                             pairs * chance, " are expected");
  }
}

void check_unfinished_period(const TraceSummary& trace, std::int64_t period, Findings& findings) {
  const std::int64_t steps = trace.steps % period;
  double rows = 0;
  for (const TraceSummary::Batch& batch : trace.batches) {
    rows += batch.step >= trace.steps - steps ? batch.size : 0;
  }
  const auto records = static_cast<double>(dataset_size(trace.sampling));
  const double rate = drawing_rate(trace.sampling) * static_cast<double>(steps);
  if (steps > 0) {
    findings.add_if_unlikely(log_binomial_tail(records, rate, rows), "batch_size", "the last ",
                             steps, " steps have ", rows, " records over all ranks, where ",
                             records * rate, " are expected");
  }
}

}  // namespace

TraceSummary summary_of_periods(const TraceSummary& trace, std::span<const TraceRow> rows,
                                std::int64_t period, std::int64_t periods,
                                std::int64_t step_length) {
  std::vector<TraceRow> kept;
  for (TraceRow row : rows) {
    if (const std::int64_t step = row.step - trace.origin; step < periods * period) {
      row.step = static_cast<std::int32_t>(step / step_length);
      kept.push_back(row);
    }
  }
  return summarize(kept, sampling_of_periods(trace.sampling, step_length), 0,
                   periods * period / step_length);
}

Findings check_cyclic_trace(const TraceSummary& trace, std::span<const TraceRow> rows,
                            std::int64_t period) {
  Findings findings;
  const Cycle cycle = cycle_of(trace.sampling);
  check_rules(trace, findings);
  check_period(rows, period, cycle, findings);
  if (cycle == Cycle::one_order) {
    return findings;
  }
  check_unfinished_period(trace, period, findings);
  if (trace.steps < period) {
    return findings;
  }
  const std::int64_t whole = trace.steps / period;
  // The groups that an unfinished period reaches are seen more often than the others.
  std::vector<TraceRow> in_whole;
  std::ranges::copy_if(rows, std::back_inserter(in_whole), [&](const TraceRow& row) {
    return row.step - trace.origin < whole * period;
  });
  check_groups(trace, in_whole, period, findings);
  in_whole = {};

  // The periods are the steps of the sampler that the accountant sees.
  const TraceSummary periods = summary_of_periods(trace, rows, period, whole, period);
  Findings of_periods;
  check_laws(periods, of_periods);
  check_freshness(periods, of_periods);
  for (const auto& [kind, message] : of_periods.list()) {
    findings.add(kind, "with each period of ", period, " steps counted as one step, ", message);
  }
  return findings;
}

double largest_correlated_exposure(const TraceSummary& trace, std::span<const TraceRow> rows,
                                   const Filter& filter) {
  if (trace.steps > kMaxCorrelatedSteps) {
    return std::numeric_limits<double>::infinity();
  }
  const std::vector<double> overlaps = filter.overlaps(trace.steps);
  const auto by_pairs = [&](std::span<const TraceRow> uses) {
    double sum = 0;
    for (const TraceRow& first : uses) {
      for (const TraceRow& second : uses) {
        sum += overlaps[std::abs(first.step - second.step)];
      }
    }
    return sum;
  };
  const auto by_steps = [&](std::span<const TraceRow> uses) {
    const auto uses_in = [&](std::int64_t step) {
      return static_cast<double>(
          std::ranges::equal_range(uses, step + trace.origin, {}, [](const TraceRow& row) {
            return std::int64_t{row.step};
          }).size());
    };
    return std::pow(filter.shift(trace.steps, uses_in), 2);
  };
  double largest = 0;
  for_each_run(rows, &TraceRow::index, [&](std::span<const TraceRow> uses) {
    const bool is_rare = std::ssize(uses) * std::ssize(uses) < 64 * trace.steps;
    largest = std::max(largest, is_rare ? by_pairs(uses) : by_steps(uses));
  });
  return largest;
}

}  // namespace shoal::detail
