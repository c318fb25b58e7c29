#pragma once

// What autograd can tell of a batch's losses, for callers that need not look at single nodes.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <vector>

namespace shoal::compat {

using Shape = at::DimVector;
using Tensors = std::vector<at::Tensor>;

// The gradient of sum(weights * losses) for each parameter, undefined where there is none. Uses up
// the graph, and leaves every .grad as it was.
Tensors parameter_gradients(const at::Tensor& losses, const at::Tensor& weights,
                            const Tensors& parameters);

struct GraphSummary {
  // Equal for two graphs with the same operations and shapes.
  std::size_t hash = 0;
  // Whether some result has fewer bits than float32.
  bool has_narrow_floats = false;
};

// Gives {0, false} for losses without a gradient.
GraphSummary summarize_graph(const at::Tensor& losses);

}  // namespace shoal::compat
