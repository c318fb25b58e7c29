#pragma once

#include "src/distributed/agreement.h"

// Starting every rank from one model.
namespace shoal::detail {

// Communicator::stage_on, for the device of the trainable parameters, which is also the sum's.
void stage_beside(const World& world, const Model& model);

// The name, type and shape of each parameter and buffer.
Settings settings_of_model(const Model& model);

// Gives every rank the parameters and buffers of rank 0. Their settings must already agree.
void copy_weights_from_first(const World& world, const Model& model);

}  // namespace shoal::detail
