#pragma once

#include <cstdint>
#include <span>

#include "shoal/privacy/shard.h"
#include "shoal/world.h"

namespace shoal {

/// Gathers every rank's part and checks them, with the same outcome on every rank. Collective.
/// Each rank may pass the whole validation set, or its own share. Every rank holds all the indices
/// for a moment.
PartitionCheck check_partition(const PartitionPart& part, const World& world,
                               std::span<const std::int64_t> validation = {});
PartitionCheck check_partition(const Shard& shard, const World& world = World::from_launcher(),
                               std::span<const std::int64_t> validation = {});

}  // namespace shoal
