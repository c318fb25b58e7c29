#pragma once

#include <string>
#include <utility>
#include <vector>

#include "shoal/model.h"
#include "shoal/replicas.h"
#include "shoal/world.h"

// Making sure that the ranks run the same thing.
namespace shoal::detail {

// Names and values in words, such as {"parameter 0.weight", "Float [4, 2]"}.
using Settings = std::vector<std::pair<std::string, std::string>>;

// Throws PrivacyError on every rank, listing each rank's `differences` from rank 0, if any has one.
void refuse_differences(const World& world, const std::vector<std::string>& differences);

// How this rank's settings differ from rank 0's, such as "size: 3 against 4". Collective.
std::vector<std::string> differences_from_first(const World& world, const Settings& settings);

// Whether the tensors have the same names, types, shapes and bits on all ranks. Collective.
ReplicaCheck compare_replicas(const World& world, const NamedTensors& tensors);

// A checksum of every bit, worked out on the host.
std::int64_t full_checksum(const NamedTensors& tensors);

// A checksum that is cheap enough for every step: one pass on the device, and one wait for it.
// It misses values that merely changed places.
std::int64_t quick_checksum(const std::vector<at::Tensor>& tensors);

}  // namespace shoal::detail
