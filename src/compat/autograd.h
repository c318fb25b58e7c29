#pragma once

// What autograd can tell of a batch's losses, for callers that need not look at single nodes.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <functional>
#include <vector>

namespace shoal::compat {

using Shape = at::DimVector;
using Tensors = std::vector<at::Tensor>;

using TakeGradient = std::function<void(std::size_t parameter, const at::Tensor& gradient)>;

// Hands over the dense gradient of sum(weights * losses) for each parameter that has one, as soon
// as it is known, and keeps none. A custom function that runs a backward pass of its own may bring
// one in several pieces, which add up. It leaves every .grad as it was.
void stream_gradients(const at::Tensor& losses, const at::Tensor& weights,
                      const Tensors& parameters, bool keep_graph, const TakeGradient& take);

// All of those at once, undefined where there is none. Uses up the graph.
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
