#include "src/mechanism/shares.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "privacy/base/require.h"
#include "privacy/sampling/traits.h"
#include "shoal/privacy/errors.h"
#include "src/distributed/communicator.h"

namespace shoal::detail {
namespace {

void require_fitting_shard(const Shard& shard, const Sampling& sampling, const World& world) {
  if (shard.dataset_size() != dataset_size(sampling)) {
    throw PrivacyError(text("the shard divides ", shard.dataset_size(),
                            " records, but batches are drawn from ", dataset_size(sampling),
                            ". Give both the size of the whole dataset as dataset_size"));
  }
  if (shard.rank() != world.rank() || shard.world_size() != world.size()) {
    throw PrivacyError(text("the shard is for rank ", shard.rank(), " of ", shard.world_size(),
                            ", but this process is rank ", world.rank(), " of ", world.size(),
                            ". Every record needs exactly one owner"));
  }
  if (shard.dropped() > 0) {
    throw PrivacyError(text("the shards leave ", shard.dropped(),
                            " of the records without an owner, so a drawn batch could not be "
                            "completed. Make them without drop_last"));
  }
}

std::string describe_tally(const Tally& tally, std::int64_t expected, bool sizes_are_public) {
  std::vector<std::string> faults;
  if (tally.examples != expected) {
    const std::int64_t excess = tally.examples - expected;
    faults.push_back(text(std::abs(excess), excess > 0 ? " too many" : " too few",
                          sizes_are_public
                              ? text(" (", tally.examples, " examples instead of ", expected, ")")
                              : ""));
  }
  if (tally.repeated > 0) {
    faults.push_back(text(tally.repeated, " repeated"));
  }
  if (tally.foreign > 0) {
    faults.push_back(text(tally.foreign, " foreign to its share"));
  }
  return c10::Join(", ", faults);
}

}  // namespace

Shares::Shares(const Sampling& sampling, const World& world, std::optional<Shard> shard,
               std::optional<std::int64_t> physical_batch_size)
    : rank_(world.rank()),
      world_size_(world.size()),
      shard_(std::move(shard)),
      sizes_are_public_(!shard_ && traits_of(sampling).fixed_batch_sizes) {
  validate(sampling);
  set_physical_batch_size(physical_batch_size);
  if (shard_) {
    require_fitting_shard(*shard_, sampling, world);
  }
}

void Shares::set_physical_batch_size(std::optional<std::int64_t> size) {
  require(size.value_or(1) >= 1, "physical_batch_size must be at least 1, got ", size.value_or(1));
  physical_batch_size_ = size;
}

Settings Shares::settings() const {
  if (!shard_) {
    return {};
  }
  return {{"shard", text(name_of(shard_->options().strategy), " with fingerprint ", std::hex,
                         shard_->fingerprint())}};
}

Draw Shares::draw(const std::vector<std::int64_t>& batch) const {
  Draw draw{.share_sizes = std::vector<std::int64_t>(world_size_), .batch_size = std::ssize(batch)};
  if (!shard_) {
    draw.share = share_of(batch, rank_, world_size_);
    for (int rank = 0; rank < world_size_; ++rank) {
      draw.share_sizes[rank] = share_size(draw.batch_size, rank, world_size_);
    }
  } else {
    for (const std::int64_t index : batch) {
      const int owner = shard_->owner_of(index).value();
      ++draw.share_sizes[owner];
      if (owner == rank_) {
        draw.share.push_back(index);
      }
    }
  }
  return draw;
}

std::vector<at::Tensor> Shares::cut(std::span<const std::int64_t> indices) const {
  std::vector<at::Tensor> batches;
  while (!indices.empty()) {
    const std::int64_t length =
        std::min<std::int64_t>(std::ssize(indices), physical_batch_size_.value_or(INT64_MAX));
    batches.push_back(at::tensor(at::IntArrayRef(indices.data(), length), at::kLong));
    indices = indices.subspan(length);
  }
  return batches;
}

void Shares::enforce(const Draw& draw, const std::vector<Tally>& tallies) const {
  std::vector<std::string> faults(world_size_);
  for (int rank = 0; rank < world_size_; ++rank) {
    faults[rank] = describe_tally(tallies[rank], draw.share_sizes[rank], sizes_are_public_);
  }
  const std::string lines = list_by_rank(faults);
  if (!lines.empty()) {
    throw PrivacyError(
        "the examples are not the batch that was drawn, so epsilon would not hold. Each rank must "
        "take exactly its own share of the global batch:\n" +
        lines);
  }
}

Tally tally_of(const Draw& draw, std::span<const std::int64_t> indices) {
  std::vector<std::int64_t> share = draw.share;
  std::vector<std::int64_t> distinct(indices.begin(), indices.end());
  std::ranges::sort(share);
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  return {.examples = std::ssize(indices),
          .repeated = std::ssize(indices) - std::ssize(distinct),
          .foreign = std::ranges::count_if(distinct, [&](std::int64_t index) {
            return !std::ranges::binary_search(share, index);
          })};
}

}  // namespace shoal::detail
