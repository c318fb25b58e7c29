#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "shoal/privacy/key.h"
#include "shoal/privacy/sampling.h"

namespace shoal::detail {

// Decides Shuffle's permutations and nothing else. It reveals no key, and Shuffle claims nothing
// from a secret order, so a checkpoint may hold it.
using OrderSeed = std::array<std::uint8_t, 32>;

class EpochOrder;

// The global batch as a pure function of (key, epoch, step). Safe to call from several threads.
class BatchSource {
 public:
  // `order_seed` is derived from the key unless it is given, as when a run resumes.
  BatchSource(const Sampling& sampling, const Key& key,
              const std::optional<OrderSeed>& order_seed = std::nullopt);

  // Distinct records: in drawn order under Shuffle, else ascending. 0 <= step < steps_per_epoch.
  // Shuffle and BallsInBins lay out a whole epoch at its first use, and keep the latest.
  // Where that or the batch does not fit, the std::bad_alloc says how much memory is needed.
  std::vector<std::int64_t> batch(std::int64_t epoch, std::int64_t step) const;
  // The same, with steps counted from 0 through all epochs.
  std::vector<std::int64_t> batch_at(std::int64_t run_step) const;

  const Sampling& sampling() const { return sampling_; }
  const OrderSeed& order_seed() const { return order_seed_; }

 private:
  std::vector<std::int64_t> draw(std::int64_t epoch, std::int64_t step) const;
  Key epoch_key(std::int64_t epoch) const;

  Sampling sampling_;
  std::int64_t steps_per_epoch_;
  Key key_;
  OrderSeed order_seed_;

  mutable std::mutex mutex_;
  mutable std::int64_t ordered_epoch_ = -1;
  mutable std::shared_ptr<const EpochOrder> order_;
};

// `count` items are cut into consecutive shares; the first count % world_size are one longer.
std::int64_t share_size(std::int64_t count, int rank, int world_size);
std::int64_t share_start(std::int64_t count, int rank, int world_size);
std::vector<std::int64_t> share_of(std::span<const std::int64_t> batch, int rank, int world_size);

}  // namespace shoal::detail
