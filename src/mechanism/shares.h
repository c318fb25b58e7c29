#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "privacy/sampling/batch_source.h"
#include "shoal/privacy/shard.h"
#include "shoal/world.h"
#include "src/distributed/agreement.h"

namespace shoal::detail {

// One step's global batch, as one rank sees it.
struct Draw {
  std::vector<std::int64_t> share;
  // The size of every rank's share.
  std::vector<std::int64_t> share_sizes;
  std::int64_t batch_size = 0;
};

// How the examples that a rank really took compare with its share.
struct Tally {
  std::int64_t examples = 0;
  std::int64_t repeated = 0;
  std::int64_t foreign = 0;
};

// Which rank takes which records of a global batch, and in which physical batches.
class Shares {
 public:
  // Throws std::invalid_argument for a bad size, and PrivacyError for a shard that does not fit.
  Shares(const Sampling& sampling, const World& world, std::optional<Shard> shard,
         std::optional<std::int64_t> physical_batch_size);

  // What must be the same on all ranks.
  Settings settings() const;
  // See the method of Engine.
  void set_physical_batch_size(std::optional<std::int64_t> size);

  Draw draw(const std::vector<std::int64_t>& batch) const;
  // None is empty, and each owns its memory.
  std::vector<at::Tensor> cut(std::span<const std::int64_t> indices) const;
  // Whether a physical batch of this size is likely in every step.
  bool size_recurs(std::int64_t size) const {
    return sizes_are_public_ || size == physical_batch_size_;
  }

  // Throws PrivacyError, naming each rank that is off, unless every tally matches its share.
  void enforce(const Draw& draw, const std::vector<Tally>& tallies) const;

 private:
  int rank_;
  int world_size_;
  std::optional<Shard> shard_;
  std::optional<std::int64_t> physical_batch_size_;
  bool sizes_are_public_;
};

Tally tally_of(const Draw& draw, std::span<const std::int64_t> indices);

}  // namespace shoal::detail
