#pragma once

#include "shoal/model.h"
#include "src/model/parameters.h"

// An engine holds the parameters that it was made with. If the user has moved on to others, its
// steps would spend the budget on weights that are no longer in use. Both throw PrivacyError.
namespace shoal::model {

void refuse_new_parameters(const Model& model);
// A copy shows as losses that reach none of the slots, but other weights of the same shapes.
void refuse_losses_of_a_copy(const at::Tensor& losses, const Slots& slots);

}  // namespace shoal::model
