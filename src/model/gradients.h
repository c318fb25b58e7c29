#pragma once

#include <vector>

#include "shoal/optimizer.h"
#include "src/clipping/clipper.h"

// What an optimizer may see in `.grad`: the noisy gradient, and nothing else.
namespace shoal::detail {

// Throws PrivacyError if the optimizer could apply a gradient that has no noise.
void require_safe_optimizer(const Optimizer& optimizer, const Model& model);

void clear_gradients(const Model& model, const Optimizer& optimizer);

// Each `.grad` is a view of `noisy_mean`, unless its parameter has another type or memory format.
void assign_gradients(const std::vector<clipping::Slot>& slots, const at::Tensor& noisy_mean);

}  // namespace shoal::detail
