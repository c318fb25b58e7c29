#include <algorithm>
#include <cmath>
#include <numbers>

#include "privacy/audit/tail_bounds.h"
#include "privacy/audit/trace_checks.h"
#include "privacy/base/variants.h"
#include "privacy/sampling/traits.h"

namespace shoal::detail {
namespace {

// The trace's sizes, as the bounds want them.
struct Extent {
  explicit Extent(const TraceSummary& trace)
      : records(static_cast<double>(dataset_size(trace.sampling))),
        steps(static_cast<double>(trace.steps)),
        rows(static_cast<double>(trace.rows)) {}

  double records;
  double steps;
  double rows;
};

void check_extreme_sizes(const TraceSummary& trace, Findings& findings) {
  const Extent extent(trace);
  const double rate = drawing_rate(trace.sampling);
  const double mean = extent.records * rate;
  const auto check = [&](std::int64_t step, std::int64_t size) {
    findings.add_if_unlikely(
        log_binomial_tail(extent.records, rate, static_cast<double>(size)) + std::log(extent.steps),
        "batch_size", "step ", step + trace.origin, " has ", size, " records, where ", mean,
        " are expected");
  };
  TraceSummary::Batch smallest{.size = INT32_MAX};
  TraceSummary::Batch largest{};
  std::int32_t first_empty = 0;
  for (const TraceSummary::Batch& batch : trace.batches) {
    smallest = batch.size < smallest.size ? batch : smallest;
    largest = batch.size > largest.size ? batch : largest;
    first_empty += batch.step == first_empty ? 1 : 0;
  }
  if (first_empty < trace.steps) {
    smallest = {.step = first_empty};
  }
  const auto cap = own_settings_of(trace.sampling).max_batch_size;
  if (smallest.size < mean && (!cap || smallest.size < *cap)) {
    check(smallest.step, smallest.size);
  }
  if (largest.size > mean) {
    check(largest.step, largest.size);
  }
}

// Fixed batches vary too little, and ranks that draw alike too much.
void check_size_spread(const TraceSummary& trace, CountLaw sizes, const std::string& kind,
                       Findings& findings) {
  const Extent extent(trace);
  double log_slack = 0;
  if (traits_of(trace.sampling).once_per_epoch) {
    // An epoch's sizes are independent Poisson counts, given that they sum to the dataset.
    sizes = CountLaw::poisson(sizes.mean());
    const double epochs =
        std::ceil(extent.steps / static_cast<double>(steps_per_epoch(trace.sampling)));
    log_slack = epochs * (std::log(2 * std::numbers::pi * extent.records) / 2 + 1.0 / 12);
  }
  const auto distance = [centre = std::round(sizes.mean())](double size) {
    return std::abs(size - centre);
  };
  double sum = (extent.steps - static_cast<double>(trace.batches.size())) * distance(0);
  for (const TraceSummary::Batch& batch : trace.batches) {
    sum += distance(batch.size);
  }
  findings.add_if_unlikely(log_sum_tail(sizes, distance, extent.steps, sum) + log_slack, kind,
                           "batch sizes lie on average ", sum / extent.steps, " from ", distance(0),
                           ", where ", sizes.mean_of(distance), " is expected");
}

// Returns the chance that a record is in a step: the claim's, or the log's own once that is
// refuted, so that a wrong rate does not fail every other test as well.
double check_random_sizes(const TraceSummary& trace, const std::string& kind, Findings& findings) {
  const Extent extent(trace);
  double rate = drawing_rate(trace.sampling);
  CountLaw sizes = CountLaw::binomial(extent.records, rate);
  if (const auto cap = own_settings_of(trace.sampling).max_batch_size) {
    sizes = sizes.capped(*cap);
    rate = std::min(rate, sizes.mean() / extent.records);
  }
  if (findings.add_if_unlikely(log_binomial_tail(extent.records * extent.steps, rate, extent.rows),
                               "batch_size", "a step has on average ", extent.rows / extent.steps,
                               " records over all ranks, where ", sizes.mean(), " are expected")) {
    rate = std::min(1.0, extent.rows / extent.steps / extent.records);
    sizes = CountLaw::binomial(extent.records, rate);
  } else {
    check_extreme_sizes(trace, findings);
  }
  check_size_spread(trace, sizes, kind, findings);
  return rate;
}

// Epochs use records too evenly, and weighted sampling too unevenly.
void check_uses(const TraceSummary& trace, double rate, const std::string& kind,
                Findings& findings) {
  const Extent extent(trace);
  const CountLaw uses = CountLaw::binomial(extent.steps, rate);
  const double usual = std::max(1.0, std::ceil(extent.steps * rate - 1e-6));
  const auto surplus = [usual](double count) { return std::max(0.0, count - usual); };
  double sum = 0;
  for (const auto& [count, records] : trace.records_by_uses) {
    sum += surplus(static_cast<double>(count)) * static_cast<double>(records);
  }
  findings.add_if_unlikely(log_sum_tail(uses, surplus, extent.records, sum), kind,
                           "counting each record's uses beyond ", usual, " gives ", sum, ", where ",
                           extent.records * uses.mean_of(surplus), " are expected");
  const auto most = static_cast<double>(trace.records_by_uses.rbegin()->first);
  if (most > usual) {
    findings.add_if_unlikely(log_binomial_tail(extent.steps, rate, most) + std::log(extent.records),
                             kind, "one record is used ", most, " times, where ",
                             extent.steps * rate, " are expected");
  }
}

// An overstated dataset size, or truncation by position, starves one end of the dataset.
void check_ends(const TraceSummary& trace, double rate, const std::string& kind,
                Findings& findings) {
  const Extent extent(trace);
  double lowest = 0;
  std::string evidence;
  int ranges = 0;
  for (const auto* end : {&trace.from_first, &trace.from_last}) {
    std::int64_t rows = 0;
    for (int bits = 0; std::ldexp(1, bits) < extent.records; ++bits, ++ranges) {
      rows += (*end)[bits];
      const double trials = std::ldexp(extent.steps, bits);
      if (const double tail = log_binomial_tail(trials, rate, static_cast<double>(rows));
          tail < lowest) {
        lowest = tail;
        evidence =
            text("the ", end == &trace.from_first ? "first " : "last ", 1LL << bits,
                 " records are used ", rows, " times, where ", trials * rate, " are expected");
      }
    }
  }
  findings.add_if_unlikely(lowest + std::log(std::max(ranges, 1)), kind, evidence);
}

void check_neighbouring_steps(const TraceSummary& trace, double rate, const std::string& kind,
                              Findings& findings) {
  const Extent extent(trace);
  const double trials = extent.records * std::floor(extent.steps / 2);
  findings.add_if_unlikely(
      log_binomial_tail(trials, rate * rate, static_cast<double>(trace.neighbouring_steps)), kind,
      "steps 2t and 2t + 1 share a record ", trace.neighbouring_steps, " times, where ",
      trials * rate * rate, " are expected");
}

}  // namespace

double drawing_rate(const Sampling& sampling) {
  const double share =
      static_cast<double>(batch_size(sampling)) / static_cast<double>(dataset_size(sampling));
  return visit_cases(
      sampling, [&](const Poisson&) { return share; },
      [&](const TruncatedPoisson&) { return share; }, [&](const FixedSize&) { return share; },
      [&](const Shuffle&) { return share; },
      [&](const BallsInBins&) { return 1 / static_cast<double>(steps_per_epoch(sampling)); });
}

double chance_of_empty_step(const Sampling& sampling) {
  if (traits_of(sampling).fixed_batch_sizes) {
    return 0;
  }
  return std::exp(static_cast<double>(dataset_size(sampling)) *
                  std::log1p(-drawing_rate(sampling)));
}

void check_neighbouring_records(const TraceSummary& trace, double rate, const std::string& kind,
                                Findings& findings) {
  const Extent extent(trace);
  const double trials = std::floor(extent.records / 2) * extent.steps;
  if (trials == 0) {
    return;
  }
  double together = rate * rate;
  if (traits_of(trace.sampling).fixed_batch_sizes ||
      own_settings_of(trace.sampling).max_batch_size) {
    // Where records compete for places, the batches' own sizes give the chance.
    double pairs = 0;
    for (const TraceSummary::Batch& batch : trace.batches) {
      pairs += batch.size * (batch.size - 1.0);
    }
    together = std::min(1.0, pairs / (extent.steps * extent.records * (extent.records - 1)));
  }
  findings.add_if_unlikely(
      log_binomial_tail(trials, together, static_cast<double>(trace.neighbouring_records)), kind,
      "records 2i and 2i + 1 share a step ", trace.neighbouring_records, " times, where ",
      trials * together, " are expected");
}

void check_laws(const TraceSummary& trace, Findings& findings) {
  const Extent extent(trace);
  const std::string kind = text("not_", name_of(trace.sampling));
  const auto check_independent_steps = [&](double rate) {
    check_neighbouring_records(trace, rate, kind, findings);
    check_uses(trace, rate, kind, findings);
    check_ends(trace, rate, kind, findings);
    check_neighbouring_steps(trace, rate, kind, findings);
  };
  const auto checked_rate = [&] { return check_random_sizes(trace, kind, findings); };
  visit_cases(
      trace.sampling, [&](const Poisson&) { check_independent_steps(checked_rate()); },
      [&](const TruncatedPoisson&) { check_independent_steps(checked_rate()); },
      [&](const FixedSize&) {
        check_independent_steps(std::min(1.0, extent.rows / extent.steps / extent.records));
      },
      [](const Shuffle&) {},  // Its guarantee holds for any order.
      [&](const BallsInBins&) {
        check_neighbouring_records(trace, checked_rate(), kind, findings);
      });
}

}  // namespace shoal::detail
