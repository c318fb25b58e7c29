#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace torch::autograd {
struct Node;
}

namespace shoal {

/// Puts an operation that shoal does not know, such as a custom autograd function, on the fast
/// path. A "row" is one index of the dimension of the operation's output that holds the examples.
/// Inputs are counted as in the node's next_edges().
///
/// You vouch that each row of the output depends only on that row of the inputs, and on the shared
/// ones. The checks hold a rule against autograd, and stop using one that differs.
struct ClippingRule {
  /// Given the output's dimension, the dimension of each input that has the same rows, or nothing
  /// for an input that all rows share, such as a weight. Return an empty list if the operation
  /// mixes the rows of `dim`.
  std::function<std::vector<std::optional<std::int64_t>>(torch::autograd::Node& node,
                                                         std::int64_t dim)>
      input_dims;
  /// The gradient that each row sends to a shared input, of shape [rows, *input's shape]. Not
  /// needed if no shared input is trained.
  std::function<at::Tensor(torch::autograd::Node& node, std::size_t input,
                           const at::Tensor& output_gradient, std::int64_t dim)>
      row_gradients;
};

/// Registers `rule` for the whole process. `node_name` is that of the output's grad_fn, which the
/// warning about the slow path gives. Throws std::invalid_argument if it has a built-in rule.
void register_rule(const std::string& node_name, ClippingRule rule);

}  // namespace shoal
