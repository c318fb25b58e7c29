#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace shoal::independence {

// A gradient has one sketch for each slot.
using Tensors = std::vector<at::Tensor>;

// How far apart two gradients are.
struct Distance {
  double absolute = 0;
  // Over the larger norm. Infinite if only one of them is finite; 0 if neither is.
  double relative = 0;
};

void subtract_gradient(const Tensors& from, const Tensors& gradient);
Distance distance_between(const Tensors& first, const Tensors& second);

}  // namespace shoal::independence
