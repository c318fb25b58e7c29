#pragma once

#include <vector>

#include "src/clipping/graph/trace.h"
#include "src/clipping/kept_memory.h"
#include "src/clipping/terms/combine.h"
#include "src/clipping/types.h"

namespace shoal::clipping {

// Each example's gradient of a part of a parameter. Parts do not overlap.
struct Part {
  std::size_t slot = 0;
  Use use;
  SquaredNorms norms;
};

// Every example's gradient, from one backward pass that computes no weight gradient. Uses up the
// graph. `trace` is that of `losses`.
std::vector<Part> example_gradients(const at::Tensor& losses, const Trace& trace,
                                    const Slots& slots, KeptMemory& kept);

}  // namespace shoal::clipping
