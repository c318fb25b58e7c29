#pragma once

#include "src/clipping/bounds.h"
#include "src/clipping/types.h"
#include "src/model/sum.h"

namespace shoal::clipping {

// Does what add_clipped_example() does, without ever holding the example's whole gradient: one
// backward pass measures it, and a second adds it. The bound holds even if the two differ.
double add_streamed_example(const at::Tensor& loss, const Slots& slots, const Bounds& bounds,
                            const model::Sum& sum);

}  // namespace shoal::clipping
