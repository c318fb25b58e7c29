#include <algorithm>
#include <cmath>
#include <cstddef>
#include <tuple>

#include "privacy/audit/trace_checks.h"
#include "privacy/sampling/record_order.h"

namespace shoal::detail {
namespace {

// A batch or an epoch.
struct Draw {
  std::uint64_t hash;
  std::int32_t first_step;
  // Bounds the chance that a fresh draw equals this one.
  float log_chance;
};

struct Recurrence {
  double log_chance = 0;
  std::int64_t count = 0;
  std::int32_t first_step = 0;
  std::int32_t second_step = 0;
};

// A lower bound on the logarithm of the binomial coefficient.
double log_choices(double among, double chosen) {
  chosen = std::min(chosen, among - chosen);
  return chosen > 0 ? chosen * std::log(among / chosen) : 0;
}

// The least likely group of equal draws, among `possible` draws in all. Groups of k are given
// 1 / (k (k - 1)) of the test's level, which sums to 1.
Recurrence strangest_recurrence(std::vector<Draw> draws, std::int64_t possible) {
  std::sort(draws.begin(), draws.end(), [](const Draw& a, const Draw& b) {
    return std::tie(a.hash, a.first_step) < std::tie(b.hash, b.first_step);
  });
  Recurrence strangest;
  for (auto first = draws.begin(), last = first; first != draws.end(); first = last) {
    last = std::find_if(first, draws.end(), [&](const Draw& d) { return d.hash != first->hash; });
    if (last - first < 2) {
      continue;
    }
    const auto k = static_cast<double>(last - first);
    const double log_groups = k * std::log(static_cast<double>(possible)) - std::lgamma(k + 1);
    const double log_chance = log_groups + (k - 1) * first->log_chance + std::log(k * (k - 1));
    if (log_chance < strangest.log_chance) {
      strangest = {log_chance, last - first, first[0].first_step, first[1].first_step};
    }
  }
  return strangest;
}

// Every sampler treats all records alike, so all batches of one size are equally likely.
std::vector<Draw> batch_draws(const TraceSummary& trace) {
  const auto records = static_cast<double>(dataset_size(trace.sampling));
  std::vector<Draw> draws;
  draws.reserve(trace.batches.size());
  for (const TraceSummary::Batch& batch : trace.batches) {
    draws.push_back(
        {batch.hash, batch.step, static_cast<float>(-log_choices(records, batch.size))});
  }
  return draws;
}

// Small batches recur by chance, but a whole epoch of them does not.
std::vector<Draw> epoch_draws(const TraceSummary& trace, std::int64_t epoch_steps) {
  std::vector<Draw> draws;
  double unused = 0;
  for (const TraceSummary::Batch& batch : trace.batches) {
    const auto position = static_cast<std::int32_t>(batch.step % epoch_steps);
    if (draws.empty() || draws.back().first_step != batch.step - position) {
      draws.push_back({0, batch.step - position, 0});
      unused = static_cast<double>(dataset_size(trace.sampling));
    }
    draws.back().hash += mix(batch.hash, position);
    draws.back().log_chance -= static_cast<float>(log_choices(unused, batch.size));
    unused -= batch.size;
  }
  return draws;
}

}  // namespace

void check_freshness(const TraceSummary& trace, Findings& findings) {
  const std::int64_t epoch_steps = steps_per_epoch(trace.sampling);
  const std::int64_t epochs = (trace.steps + epoch_steps - 1) / epoch_steps;
  const Recurrence epoch = strangest_recurrence(epoch_draws(trace, epoch_steps), epochs);
  if (findings.add_if_unlikely(epoch.log_chance, "same_order_every_epoch", epoch.count, " of ",
                               epochs, " epochs have the same batches, such as those from step ",
                               epoch.first_step + trace.origin, " and from step ",
                               epoch.second_step + trace.origin)) {
    return;
  }
  const Recurrence batch = strangest_recurrence(batch_draws(trace), trace.steps);
  const bool epochs_apart = (batch.second_step - batch.first_step) % epoch_steps == 0;
  findings.add_if_unlikely(
      batch.log_chance, epochs_apart ? "same_order_every_epoch" : "repeated_batch", batch.count,
      " steps have the same batch, such as steps ", batch.first_step + trace.origin, " and ",
      batch.second_step + trace.origin);
}

}  // namespace shoal::detail
