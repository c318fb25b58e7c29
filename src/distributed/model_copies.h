#pragma once

#include "src/distributed/agreement.h"
#include "src/model/parameters.h"

// Starting every rank from one model, and seeing that they keep to it.
namespace shoal::detail {

// Communicator::stage_on, for the device of the trainable parameters, which is also the sum's.
void stage_beside(const World& world, const Model& model);

// The name, type and shape of each parameter and buffer.
Settings settings_of_model(const Model& model);

// Gives every rank the parameters and buffers of rank 0, and each shard that of its first replica.
// Their settings must already agree.
void copy_weights_from_first(const World& world, const Model& model);

enum class Weights { unsharded, sharded };
NamedTensors weights_of(const model::Parameters& parameters, Weights kind);
// Of this rank's weights of that kind: the trainable ones, and on some steps all of them in full.
std::int64_t checksum_of_weights(const model::Parameters& parameters, Weights kind,
                                 std::int64_t step);

}  // namespace shoal::detail
