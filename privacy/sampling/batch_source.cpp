#include "privacy/sampling/batch_source.h"

#include <algorithm>

#include "privacy/base/require.h"
#include "privacy/random/keys.h"
#include "privacy/random/stream.h"
#include "privacy/sampling/draws.h"
#include "privacy/sampling/launcher.h"

namespace shoal::detail {
namespace {

bool draws_whole_epochs(const Sampling& sampling) {
  return std::holds_alternative<Shuffle>(sampling) || std::holds_alternative<BallsInBins>(sampling);
}

OrderSeed derive_order_seed(const Key& key) {
  const Key derived = derive_key(key, "public order");
  OrderSeed seed;
  std::ranges::copy(KeyAccess::bytes(derived), seed.begin());
  return seed;
}

}  // namespace

BatchSource::BatchSource(const Sampling& sampling, const Key& key,
                         const std::optional<OrderSeed>& order_seed)
    : sampling_(sampling),
      steps_per_epoch_(steps_per_epoch(sampling)),
      key_(derive_key(key, "sampling")),
      order_seed_(order_seed ? *order_seed : derive_order_seed(key)) {
  require(!draws_whole_epochs(sampling) || dataset_size(sampling) <= EpochOrder::kMaxRecords,
          name_of(sampling), " keeps an epoch's order in memory, for at most ",
          EpochOrder::kMaxRecords, " records, but dataset_size is ", dataset_size(sampling),
          "; use poisson, truncated_poisson or fixed_size, whose cost goes with the batch");
  if (std::holds_alternative<Shuffle>(sampling)) {
    key_ = KeyAccess::from_bytes(order_seed_, /*secure=*/false, /*shared=*/true);
  }
}

std::vector<std::int64_t> BatchSource::batch(std::int64_t epoch, std::int64_t step) const {
  require(epoch >= 0, "epoch must be at least 0, got ", epoch);
  require(step >= 0 && step < steps_per_epoch_, "step must be between 0 and ", steps_per_epoch_ - 1,
          ", got ", step);
  if (draws_whole_epochs(sampling_)) {
    return batch_from_order(epoch, step);
  }
  const std::int64_t records = dataset_size(sampling_);
  RandomStream random(epoch_key(epoch), step);
  if (std::holds_alternative<FixedSize>(sampling_)) {
    return draw_subset(random, records, batch_size(sampling_));
  }
  const double rate = static_cast<double>(batch_size(sampling_)) / static_cast<double>(records);
  std::vector<std::int64_t> drawn = draw_poisson(random, records, rate);
  if (const auto* truncated = std::get_if<TruncatedPoisson>(&sampling_)) {
    truncate_at_random(random, drawn, truncated->max_batch_size);
  }
  return drawn;
}

std::vector<std::int64_t> BatchSource::batch_at(std::int64_t run_step) const {
  require(run_step >= 0, "step must be at least 0, got ", run_step);
  return batch(run_step / steps_per_epoch_, run_step % steps_per_epoch_);
}

Key BatchSource::epoch_key(std::int64_t epoch) const {
  return derive_key(key_, name_of(sampling_), epoch);
}

std::vector<std::int64_t> BatchSource::batch_from_order(std::int64_t epoch,
                                                        std::int64_t step) const {
  const std::lock_guard lock(mutex_);
  if (order_ == nullptr || ordered_epoch_ != epoch) {
    order_.reset();  // Two orders are never in memory at once.
    const std::int64_t records = dataset_size(sampling_);
    order_ = std::make_shared<const EpochOrder>(
        std::holds_alternative<Shuffle>(sampling_)
            ? EpochOrder::shuffled(epoch_key(epoch), records, batch_size(sampling_))
            : EpochOrder::binned(epoch_key(epoch), records, steps_per_epoch_));
    ordered_epoch_ = epoch;
  }
  return order_->batch(step);
}

std::int64_t share_size(std::int64_t count, int rank, int world_size) {
  validate_rank(rank, world_size);
  return count / world_size + (rank < count % world_size ? 1 : 0);
}

std::int64_t share_start(std::int64_t count, int rank, int world_size) {
  validate_rank(rank, world_size);
  return count / world_size * rank + std::min<std::int64_t>(rank, count % world_size);
}

std::vector<std::int64_t> share_of(std::span<const std::int64_t> batch, int rank, int world_size) {
  const auto share = batch.subspan(share_start(std::ssize(batch), rank, world_size),
                                   share_size(std::ssize(batch), rank, world_size));
  return {share.begin(), share.end()};
}

}  // namespace shoal::detail
