#pragma once

// Backward passes through a part of a graph.

#include <functional>
#include <vector>

#include "src/compat/graph.h"

namespace shoal::compat {

// The gradient that `seeds`, set off at `roots`, send to each of `parameters`, undefined where none
// arrives. The graph stays usable.
Tensors gradients_from(const std::vector<Edge>& roots, const Tensors& seeds,
                       const Tensors& parameters);

// Changes to a graph for one backward pass, which are undone on destruction.
class Rewiring {
 public:
  // It is not called for a gradient that autograd knows to be zero.
  using Receiver = std::function<void(const at::Tensor& gradient)>;

  Rewiring() = default;
  Rewiring(const Rewiring&) = delete;
  Rewiring& operator=(const Rewiring&) = delete;
  ~Rewiring();

  // The node no longer computes the gradient of this input.
  void sever(Node node, std::size_t input);
  // The gradient of this input goes to `receiver`, before autograd sums it down from `shape`.
  void divert(Node node, std::size_t input, at::IntArrayRef shape, Receiver receiver);
  // `receiver` sees the gradient of the node's first output, while its saved tensors exist.
  void watch(Node node, Receiver receiver);
  // `before` may replace the gradients that the node gets, and `after` sees those that it gives.
  void surround(Node node, std::function<Tensors(const Tensors&)> before,
                std::function<void(const Tensors&)> after);
  // Runs the pass from sum(losses), freeing activations as it goes.
  void backward(const at::Tensor& losses);

 private:
  // `target` may be no node.
  void redirect(Node node, std::size_t input, Node target);

  std::vector<std::function<void()>> undo_;
  // Tells a receiver's node the type and the device of its gradient.
  at::Tensor blank_;
};

}  // namespace shoal::compat
