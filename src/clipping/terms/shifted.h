#pragma once

#include "src/clipping/terms/combine.h"

namespace shoal::clipping {

// The gradients from one number that all examples share, such as a penalty on the weights: that of
// example i is amounts[i] * direction.
struct Shift {
  at::Tensor amounts;
  // In the parameter's shape.
  at::Tensor direction;
};

// Adds shifts to the result of combine_uses(), whose promises still hold afterwards.
std::vector<Use> shifted(std::vector<Use> uses, const std::vector<Shift>& shifts);

}  // namespace shoal::clipping
