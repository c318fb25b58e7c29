#include "src/compat/autograd.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/tensor.h>

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "shoal/privacy/errors.h"

namespace shoal::clipping {
namespace {

using torch::autograd::CopySlices;

// Nodes are held by std::shared_ptr up to LibTorch 2.11, and by c10::intrusive_ptr since.
template <typename Derived, typename Pointer = NodePtr, typename... Arguments>
Pointer make_node(Arguments&&... arguments) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<Node>>) {
    return std::make_shared<Derived>(std::forward<Arguments>(arguments)...);
  } else {
    return c10::make_intrusive<Derived>(std::forward<Arguments>(arguments)...);
  }
}

class SinkNode final : public Node {
 public:
  // The highest sequence number runs first, so that the gradient is freed at once.
  explicit SinkNode(Rewiring::Receiver receiver)
      : Node(UINT64_MAX), receiver_(std::move(receiver)) {}

 private:
  Tensors apply(Tensors&& gradients) override {
    receiver_(gradients[0]);
    return {};
  }

  Rewiring::Receiver receiver_;
};

class WatchHook final : public torch::autograd::FunctionPreHook {
 public:
  explicit WatchHook(Rewiring::Receiver receiver) : receiver_(std::move(receiver)) {}

  Tensors operator()(const Tensors& gradients) override {
    receiver_(gradients[0]);
    return gradients;
  }

 private:
  Rewiring::Receiver receiver_;
};

Tensors run_autograd(const std::vector<Edge>& roots, const Tensors& seeds, bool keep_graph,
                     const std::vector<Edge>& targets) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return torch::autograd::Engine::get_default_engine().execute(
      roots, seeds, keep_graph, /*create_graph=*/false, /*accumulate_grad=*/targets.empty(),
      targets);
}

// Reentrant checkpointing hides parameters from the graph, and gives gradients only through .grad.
Tensors gradients_through_grad(const Edge& root, const at::Tensor& seed, const Tensors& parameters,
                               const std::vector<NodePtr>& nodes) {
  Tensors leaves = parameters;
  for (const auto& node : nodes) {
    if (auto leaf = leaf_of(*node); leaf.defined()) {
      leaves.push_back(std::move(leaf));
    }
  }
  Tensors earlier;
  for (const auto& leaf : leaves) {
    if (torch::autograd::impl::post_acc_grad_hooks(leaf)) {
      throw PrivacyError(
          "A hook on a parameter's .grad would see gradients without noise, because the model uses "
          "reentrant checkpointing. Remove the hook, or checkpoint with use_reentrant=False.");
    }
    earlier.push_back(leaf.grad());
  }
  const auto restore = c10::make_scope_exit([&] {
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      leaves[i].mutable_grad() = earlier[i];
    }
  });
  for (const auto& leaf : leaves) {
    leaf.mutable_grad().reset();
  }
  run_autograd({root}, {seed}, /*keep_graph=*/false, {});
  Tensors gradients;
  for (const auto& parameter : parameters) {
    gradients.push_back(parameter.grad());
  }
  return gradients;
}

}  // namespace

Edge edge_of(const at::Tensor& tensor) {
  return torch::autograd::impl::gradient_edge(tensor);
}

Shape shape_of(const Edge& edge) {
  const auto& metadata = edge.function->input_metadata(edge.input_nr);
  return Shape(C10_AS_INTARRAYREF_SLOW(metadata.shape_as_dim_vector()));
}

std::vector<NodePtr> nodes_below(const NodePtr& root) {
  std::vector<NodePtr> order;
  std::unordered_set<const Node*> seen{root.get()};
  std::vector<std::pair<NodePtr, std::size_t>> path{{root, 0}};
  while (!path.empty()) {
    auto& [node, next] = path.back();
    if (next == node->num_outputs()) {
      order.push_back(std::move(node));
      path.pop_back();
    } else if (const auto& child = node->next_edge(next++).function;
               child && seen.insert(child.get()).second) {
      path.emplace_back(child, 0);
    }
  }
  return order;
}

at::Tensor leaf_of(const Node& node) {
  if (node.num_outputs() != 0) {
    return {};
  }
  const auto* accumulator = dynamic_cast<const torch::autograd::AccumulateGrad*>(&node);
  return accumulator != nullptr ? accumulator->variable : at::Tensor();
}

bool is_builtin(const Node& node) {
  if (std::string_view(typeid(node).name()).starts_with("N5torch8autograd9generated")) {
    return true;
  }
  if (const auto* copy = dynamic_cast<const CopySlices*>(&node)) {
    return copy->fn && is_builtin(*copy->fn);
  }
  return typeid(node) == typeid(torch::autograd::CopyBackwards) || leaf_of(node).defined();
}

bool has_gradient_hooks(Node& node) {
  // A leaf's own node never runs here, so only the hooks on the tensor count.
  return !node.tensor_pre_hooks().empty() ||
         (node.num_outputs() != 0 && !(node.pre_hooks().empty() && node.post_hooks().empty()));
}

at::Tensor read_saved(Node& node, torch::autograd::SavedVariable& variable) {
  at::Tensor value = variable.unpack(node.getptr());
  if (!value.defined()) {
    return value;
  }
  value = value.detach().resolve_neg();
  if (variable.has_hooks()) {
    variable = torch::autograd::SavedVariable(value, /*is_output=*/false);
  }
  return value;
}

Tensors gradients_between(const std::vector<Edge>& roots, const Tensors& seeds,
                          const std::vector<Edge>& targets) {
  return run_autograd(roots, seeds, /*keep_graph=*/true, targets);
}

Tensors parameter_gradients(const at::Tensor& losses, const at::Tensor& weights,
                            const Tensors& parameters) {
  if (!losses.requires_grad()) {
    return Tensors(parameters.size());
  }
  const Edge root = edge_of(losses);
  const at::Tensor seed = weights.to(losses.options());
  const auto nodes = nodes_below(root.function);
  if (std::ranges::any_of(nodes, [](const NodePtr& node) {
        return !is_builtin(*node) && node->name().ends_with("CheckpointFunctionBackward");
      })) {
    return gradients_through_grad(root, seed, parameters, nodes);
  }
  std::vector<Edge> targets;
  targets.reserve(parameters.size());
  for (const auto& parameter : parameters) {
    targets.push_back(edge_of(parameter));
  }
  return run_autograd({root}, {seed}, /*keep_graph=*/false, targets);
}

Rewiring::~Rewiring() {
  for (auto step = undo_.rbegin(); step != undo_.rend(); ++step) {
    (*step)();
  }
}

void Rewiring::redirect(const NodePtr& node, std::size_t input, const Edge& edge) {
  undo_.emplace_back(
      [node, input, earlier = node->next_edge(input)] { node->next_edges()[input] = earlier; });
  node->next_edges()[input] = edge;
  // An in-place operation on a view keeps a second copy of every edge but the first.
  const auto* copy = dynamic_cast<const CopySlices*>(node.get());
  if (copy != nullptr && copy->fn && input != 0) {
    redirect(copy->fn, input, edge);
  }
}

void Rewiring::sever(const NodePtr& node, std::size_t input) {
  redirect(node, input, Edge());
}

void Rewiring::divert(const NodePtr& node, std::size_t input, at::IntArrayRef shape,
                      Receiver receiver) {
  const NodePtr sink = make_node<SinkNode>(std::move(receiver));
  sink->add_input_metadata(at::empty({}, node->input_metadata(0).options()).expand(shape));
  redirect(node, input, Edge(sink, 0));
}

void Rewiring::watch(const NodePtr& node, Receiver receiver) {
  node->add_pre_hook(std::make_unique<WatchHook>(std::move(receiver)));
  undo_.emplace_back([node] { node->pre_hooks().pop_back(); });
}

void Rewiring::backward(const at::Tensor& losses) {
  run_autograd({edge_of(losses)}, {at::ones_like(losses)}, /*keep_graph=*/false, {});
}

}  // namespace shoal::clipping
