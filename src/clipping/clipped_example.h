#pragma once

#include <functional>
#include <vector>

#include "src/clipping/bounds.h"
#include "src/clipping/part.h"
#include "src/model/sum.h"

namespace shoal::clipping {

// One example's gradient in a part, computed in the given type. It is asked for twice, once for the
// norm and once for the sum, so that only one part is in memory at a time.
using GradientOfPart = std::function<at::Tensor(const Part& part, at::ScalarType type)>;

// Scales one example's gradient to its bounds, and adds it and its vote to the sum. It works
// in `type`, or in double where float32's range is too small. Returns the norm, or adds nothing and
// returns NaN if the gradient is not finite.
double add_clipped_example(const std::vector<Part>& parts, const GradientOfPart& gradient,
                           at::ScalarType type, const Bounds& bounds, const Backend& backend,
                           const model::Sum& sum);

// Of all these together, at any magnitude. Undefined ones count as zero. It waits for the device.
double norm_of(const Tensors& tensors);

// Squared norms and bounds outside this range overflow or underflow in float32.
inline constexpr double kLargestInFloat = 1e30;
inline constexpr double kSmallestInFloat = 1e-20;

}  // namespace shoal::clipping
