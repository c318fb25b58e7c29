#include "privacy/sampling/batch_source.h"

#include <algorithm>

#include "privacy/base/memory.h"
#include "privacy/base/require.h"
#include "privacy/random/keys.h"
#include "privacy/random/stream.h"
#include "privacy/sampling/launcher.h"
#include "privacy/sampling/samplers.h"

namespace shoal::detail {
namespace {

OrderSeed derive_order_seed(const Key& key) {
  const Key derived = derive_key(key, "public order");
  OrderSeed seed;
  std::ranges::copy(KeyAccess::bytes(derived), seed.begin());
  return seed;
}

constexpr const char* kCheaperSamplers =
    "use poisson, truncated_poisson or fixed_size, whose cost goes with the batch";

std::string need_of_epoch(const Sampling& sampling) {
  // Where sizes vary, the end of each batch is kept too.
  const std::int64_t ends = traits_of(sampling).fixed_batch_sizes ? 0 : steps_per_epoch(sampling);
  return text(name_of(sampling), " keeps an epoch's order in memory, which needs ",
              memory_size(4 * (dataset_size(sampling) + ends)), " for a dataset_size of ",
              dataset_size(sampling), "; allow each process that much, or ", kCheaperSamplers);
}

// From the planned size, as the size of a drawn batch is secret.
std::string need_of_batch(const Sampling& sampling) {
  return text("a batch_size of ", batch_size(sampling), " needs ",
              memory_size(8 * batch_size(sampling)),
              " for its indices, and up to three times that while they are drawn; allow each "
              "process that much, or use a smaller batch_size");
}

}  // namespace

BatchSource::BatchSource(const Sampling& sampling, const Key& key,
                         const std::optional<OrderSeed>& order_seed)
    : sampling_(sampling),
      steps_per_epoch_(steps_per_epoch(sampling)),
      key_(derive_key(key, "sampling")),
      order_seed_(order_seed ? *order_seed : derive_order_seed(key)) {
  const SamplerTraits traits = traits_of(sampling);
  require(!traits.once_per_epoch || dataset_size(sampling) <= EpochOrder::kMaxRecords,
          name_of(sampling), " keeps an epoch's order in memory, for at most ",
          EpochOrder::kMaxRecords, " records, but dataset_size is ", dataset_size(sampling), "; ",
          kCheaperSamplers);
  if (traits.keeps_order_seed) {
    key_ = KeyAccess::from_bytes(order_seed_, /*secure=*/false, /*shared=*/true);
  }
}

std::vector<std::int64_t> BatchSource::batch(std::int64_t epoch, std::int64_t step) const {
  require(epoch >= 0, "epoch must be at least 0, got ", epoch);
  require(step >= 0 && step < steps_per_epoch_, "step must be between 0 and ", steps_per_epoch_ - 1,
          ", got ", step);
  return explaining_memory([&] { return draw(epoch, step); },
                           [&] { return need_of_batch(sampling_); });
}

std::vector<std::int64_t> BatchSource::draw(std::int64_t epoch, std::int64_t step) const {
  return visit_definition(sampling_, [&]<typename Definition>(Definition, const auto& kind) {
    if constexpr (Definition::kOncePerEpoch) {
      const std::lock_guard lock(mutex_);
      if (order_ == nullptr || ordered_epoch_ != epoch) {
        order_.reset();  // Two orders are never in memory at once.
        order_ = std::make_shared<const EpochOrder>(
            explaining_memory([&] { return Definition::draw_epoch(kind, epoch_key(epoch)); },
                              [&] { return need_of_epoch(sampling_); }));
        ordered_epoch_ = epoch;
      }
      return order_->batch(step);
    } else {
      RandomStream random(epoch_key(epoch), step);
      return Definition::draw_step(kind, random);
    }
  });
}

std::vector<std::int64_t> BatchSource::batch_at(std::int64_t run_step) const {
  require(run_step >= 0, "step must be at least 0, got ", run_step);
  return batch(run_step / steps_per_epoch_, run_step % steps_per_epoch_);
}

Key BatchSource::epoch_key(std::int64_t epoch) const {
  return derive_key(key_, name_of(sampling_), epoch);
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
