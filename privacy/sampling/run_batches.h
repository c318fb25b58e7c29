#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "privacy/sampling/batch_source.h"
#include "privacy/sampling/cycle.h"

namespace shoal::detail {

// The global batches of a run: a BatchSource's, or with a period, those of the sampler's cycle.
// Safe to call from several threads.
class RunBatches {
 public:
  RunBatches(const Sampling& sampling, std::optional<std::int64_t> period, const Key& key,
             const std::optional<OrderSeed>& order_seed = std::nullopt);

  // Steps count from 0 through all epochs.
  std::vector<std::int64_t> batch_at(std::int64_t step) const;
  const OrderSeed& order_seed() const { return source_.order_seed(); }

 private:
  std::vector<std::vector<std::int64_t>> by_group(const std::vector<std::int64_t>& records) const;

  std::optional<Cycle> cycle_;
  std::int64_t period_;
  // With groups, each of its steps is a whole period.
  BatchSource source_;
  Key group_key_;

  mutable std::mutex mutex_;
  mutable std::int64_t drawn_period_ = -1;
  mutable std::vector<std::vector<std::int64_t>> batches_of_period_;
};

}  // namespace shoal::detail
