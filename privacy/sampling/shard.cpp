#include "shoal/privacy/shard.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "privacy/base/memory.h"
#include "privacy/base/require.h"
#include "privacy/sampling/batch_source.h"
#include "privacy/sampling/launcher.h"
#include "privacy/sampling/record_order.h"
#include "shoal/privacy/sampling.h"

namespace shoal {
namespace {

using detail::require;

constexpr int kMaxWorldSize = 1'000'000;
constexpr std::array<std::string_view, 4> kStrategyNames{"round_robin", "contiguous", "shuffled",
                                                         "stratified"};

void require_index(std::string_view kind, std::int64_t index, std::int64_t size) {
  if (index < 0 || index >= size) {
    throw std::out_of_range(
        detail::text(kind, " index ", index, " is out of range for ", size, " records"));
  }
}

void validate_shard(std::int64_t dataset_size, int world_size, const ShardOptions& options) {
  require(dataset_size >= 0 && dataset_size <= kMaxDatasetSize,
          "dataset_size must be between 0 and 10^15, got ", dataset_size);
  require(world_size <= kMaxWorldSize, "world_size must be at most ", kMaxWorldSize, ", got ",
          world_size);
  require(options.copies >= 1 && options.copies <= world_size,
          "copies must be between 1 and world_size, which is ", world_size, ", got ",
          options.copies);
  require(options.labels || options.strategy != ShardStrategy::stratified,
          "the stratified strategy needs labels: pass one for each record");
  if (options.labels) {
    require(std::ssize(*options.labels) == dataset_size,
            "labels must have one entry for each of the ", dataset_size, " records, got ",
            options.labels->size());
  }
}

}  // namespace

std::string_view name_of(ShardStrategy strategy) {
  return kStrategyNames.at(static_cast<std::size_t>(strategy));
}

ShardStrategy parse_shard_strategy(std::string_view name) {
  const auto found = std::ranges::find(kStrategyNames, name);
  require(found != kStrategyNames.end(),
          "strategy must be round_robin, contiguous, shuffled or stratified, got \"", name, "\"");
  return static_cast<ShardStrategy>(found - kStrategyNames.begin());
}

Shard::Shard(std::int64_t dataset_size, int rank, int world_size, ShardOptions options)
    : dataset_size_(dataset_size),
      rank_(rank),
      world_size_(world_size),
      options_(std::make_shared<const ShardOptions>(std::move(options))),
      order_(detail::natural_order()) {
  detail::validate_rank(rank, world_size);
  validate_shard(dataset_size, world_size, *options_);
  owners_.resize(world_size);
  std::iota(owners_.begin(), owners_.end(), 0);
  if (options_->strategy == ShardStrategy::stratified) {
    order_ = detail::stratified_order(std::span(*options_->labels).first(dataset_size - dropped()),
                                      world_size);
  }
  set_epoch(0);
}

Shard::Shard(std::int64_t dataset_size, ShardOptions options)
    : Shard(dataset_size, detail::launcher_placement().rank,
            detail::launcher_placement().world_size, std::move(options)) {}

std::vector<std::int64_t> Shard::indices() const {
  return records(/*owned_only=*/false);
}

std::vector<std::int64_t> Shard::owned_indices() const {
  return records(/*owned_only=*/true);
}

std::int64_t Shard::size() const {
  std::int64_t total = 0;
  for (int copy = 0; copy < options_->copies; ++copy) {
    total += part_size(held_part(copy));
  }
  return total;
}

std::int64_t Shard::to_global(std::int64_t local_index) const {
  require_index("local", local_index, size());
  int copy = 0;
  while (local_index >= part_size(held_part(copy))) {
    local_index -= part_size(held_part(copy++));
  }
  return record_at({held_part(copy), local_index});
}

std::optional<std::int64_t> Shard::to_local(std::int64_t global_index) const {
  const std::optional<Slot> slot = slot_of(global_index);
  std::int64_t start = 0;
  for (int copy = 0; slot && copy < options_->copies; ++copy) {
    if (held_part(copy) == slot->part) {
      return start + slot->offset;
    }
    start += part_size(held_part(copy));
  }
  return std::nullopt;
}

std::optional<int> Shard::owner_of(std::int64_t global_index) const {
  const std::optional<Slot> slot = slot_of(global_index);
  return slot ? std::optional(owners_[slot->part]) : std::nullopt;
}

void Shard::set_epoch(std::int64_t epoch) {
  require(epoch >= 0, "epoch must be at least 0, got ", epoch);
  if (options_->strategy == ShardStrategy::shuffled) {
    order_ = detail::shuffled_order(dataset_size_, options_->seed, epoch);
  }
  epoch_ = epoch;
}

std::vector<int> Shard::holders_of(int part) const {
  require(part >= 0 && part < world_size_, "part must be between 0 and ", world_size_ - 1, ", got ",
          part);
  std::vector<int> holders(options_->copies);
  for (int copy = 0; copy < options_->copies; ++copy) {
    holders[copy] = (part - copy + world_size_) % world_size_;
  }
  return holders;
}

void Shard::hand_over(int part, int new_owner) {
  const std::vector<int> holders = holders_of(part);
  require(std::ranges::find(holders, new_owner) != holders.end(), "rank ", new_owner,
          " holds no copy of part ", part, "; choose one of holders_of(", part,
          "), or raise copies");
  owners_[part] = new_owner;
}

std::int64_t Shard::dropped() const {
  return options_->drop_last ? dataset_size_ % world_size_ : 0;
}

std::uint64_t Shard::fingerprint() const {
  std::uint64_t hash = 0;
  const auto add = [&hash](auto... values) {
    ((hash = detail::mix(hash, static_cast<std::uint64_t>(values))), ...);
  };
  add(dataset_size_, world_size_, options_->strategy, dropped(), options_->copies);
  std::ranges::for_each(owners_, add);
  if (options_->strategy == ShardStrategy::shuffled) {
    add(options_->seed, epoch_);
  }
  if (options_->strategy == ShardStrategy::stratified) {
    std::ranges::for_each(*options_->labels, add);
  }
  return hash;
}

std::optional<Shard::Slot> Shard::slot_of(std::int64_t global_index) const {
  require_index("global", global_index, dataset_size_);
  const std::int64_t position = order_->position_of(global_index);
  const std::int64_t kept = dataset_size_ - dropped();
  if (position >= kept) {
    return std::nullopt;
  }
  if (options_->strategy != ShardStrategy::contiguous) {
    return Slot{static_cast<int>(position % world_size_), position / world_size_};
  }
  const std::int64_t short_size = kept / world_size_;
  const std::int64_t long_parts = kept % world_size_;
  const auto part = static_cast<int>(position < long_parts * (short_size + 1)
                                         ? position / (short_size + 1)
                                         : (position - long_parts) / short_size);
  return Slot{part, position - detail::share_start(kept, part, world_size_)};
}

std::int64_t Shard::record_at(Slot slot) const {
  return order_->record_at(
      options_->strategy == ShardStrategy::contiguous
          ? detail::share_start(dataset_size_ - dropped(), slot.part, world_size_) + slot.offset
          : slot.offset * world_size_ + slot.part);
}

std::int64_t Shard::part_size(int part) const {
  return detail::share_size(dataset_size_ - dropped(), part, world_size_);
}

int Shard::held_part(int copy) const {
  return (rank_ + copy) % world_size_;
}

std::vector<std::int64_t> Shard::records(bool owned_only) const {
  std::vector<std::int64_t> result;
  const std::int64_t length = owned_only ? part_size(rank_) : size();
  detail::explaining_memory([&] { result.reserve(length); },
                            [&] {
                              return detail::text(
                                  "a list of this shard's ", length, " indices needs ",
                                  detail::memory_size(8 * length),
                                  "; allow that much, or read the shard one position at a time");
                            });
  for (int copy = 0; copy < options_->copies; ++copy) {
    const int part = held_part(copy);
    const std::int64_t count = owned_only && owners_[part] != rank_ ? 0 : part_size(part);
    for (std::int64_t offset = 0; offset < count; ++offset) {
      result.push_back(record_at({part, offset}));
    }
  }
  return result;
}

}  // namespace shoal
