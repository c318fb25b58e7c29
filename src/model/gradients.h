#pragma once

#include <vector>

#include "shoal/optimizer.h"

// What an optimizer may see in `.grad`: the noisy gradient, and nothing else.
namespace shoal::model {

// Throws PrivacyError if the optimizer could apply a gradient that has no noise.
void require_safe_optimizer(const Optimizer& optimizer, const Model& model);

// `optimized` is the optimizer's parameters, which may include frozen ones outside the model.
void clear_gradients(const Model& model, const std::vector<at::Tensor>& optimized);

}  // namespace shoal::model
