#pragma once

// The one layer over the internals of LibTorch's autograd, which differ between its versions.

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <functional>
#include <optional>
#include <vector>

namespace shoal::clipping {

using Edge = torch::autograd::Edge;
using Node = torch::autograd::Node;
using NodePtr = decltype(Edge::function);
using Shape = at::DimVector;
using Tensors = std::vector<at::Tensor>;

Edge edge_of(const at::Tensor& tensor);
// The shape of the forward tensor whose gradient flows along `edge`.
Shape shape_of(const Edge& edge);
// Every node below `root`, each after all that it leads to.
std::vector<NodePtr> nodes_below(const NodePtr& root);

// The tensor whose .grad this node fills, or an undefined one.
at::Tensor leaf_of(const Node& node);
// False for a custom autograd function, which may do anything.
bool is_builtin(const Node& node);
// Whether the user's code can change a gradient at this node.
bool has_gradient_hooks(Node& node);

// Reads a saved variable, and leaves it readable: checkpointing gives each one out only once.
at::Tensor read_saved(Node& node, torch::autograd::SavedVariable& variable);

// The gradients at `targets`, undefined where none arrives. The graph stays usable.
Tensors gradients_between(const std::vector<Edge>& roots, const Tensors& seeds,
                          const std::vector<Edge>& targets);
// The gradient of sum(weights * losses) for each parameter, undefined where there is none. Uses up
// the graph, and leaves every .grad as it was.
Tensors parameter_gradients(const at::Tensor& losses, const at::Tensor& weights,
                            const Tensors& parameters);

// Changes to a graph for one backward pass, which are undone on destruction.
class Rewiring {
 public:
  using Receiver = std::function<void(const at::Tensor& gradient)>;

  Rewiring() = default;
  Rewiring(const Rewiring&) = delete;
  Rewiring& operator=(const Rewiring&) = delete;
  ~Rewiring();

  // The node no longer computes the gradient of this input.
  void sever(const NodePtr& node, std::size_t input);
  // The gradient of this input goes to `receiver`, before autograd sums it down from `shape`.
  void divert(const NodePtr& node, std::size_t input, at::IntArrayRef shape, Receiver receiver);
  // `receiver` sees the gradient of the node's first output, while its saved variables exist.
  void watch(const NodePtr& node, Receiver receiver);
  // Runs the pass from sum(losses), freeing activations as it goes.
  void backward(const at::Tensor& losses);

 private:
  void redirect(const NodePtr& node, std::size_t input, const Edge& edge);

  std::vector<std::function<void()>> undo_;
};

}  // namespace shoal::clipping
