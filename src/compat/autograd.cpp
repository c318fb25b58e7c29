#include "src/compat/autograd.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>

#include <algorithm>

#include "shoal/privacy/errors.h"
#include "src/compat/autograd_engine.h"
#include "src/compat/graph.h"

namespace shoal::compat {
namespace {

bool is_reentrant_checkpoint(Node node) {
  return !node.is_builtin() && node.name().ends_with("CheckpointFunctionBackward");
}

bool has_hook_on_grad(const at::Tensor& leaf) {
  return leaf.defined() && torch::autograd::impl::post_acc_grad_hooks(leaf) != nullptr;
}

// A custom function may hide parameters from the graph, and give their gradients only through
// .grad, as reentrant checkpointing does.
Tensors gradients_through_grad(const at::Tensor& losses, const at::Tensor& seed,
                               const Tensors& parameters, const Graph& graph) {
  Tensors leaves = parameters;
  for (const Node node : graph.nodes()) {
    if (auto leaf = node.leaf(); leaf.defined()) {
      leaves.push_back(std::move(leaf));
    }
  }
  Tensors earlier;
  for (const auto& leaf : leaves) {
    if (has_hook_on_grad(leaf)) {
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
  run_autograd(gradient_edges({losses}), {seed}, /*keep_graph=*/false, {});
  Tensors gradients;
  for (const auto& parameter : parameters) {
    gradients.push_back(parameter.grad());
  }
  return gradients;
}

}  // namespace

Tensors parameter_gradients(const at::Tensor& losses, const at::Tensor& weights,
                            const Tensors& parameters) {
  if (!losses.requires_grad()) {
    return Tensors(parameters.size());
  }
  // The loss function may have frozen some, and autograd has no edge to those.
  Tensors trainable = parameters;
  if (std::erase_if(trainable, std::not_fn(&at::Tensor::requires_grad)) != 0) {
    const Tensors found =
        trainable.empty() ? Tensors() : parameter_gradients(losses, weights, trainable);
    Tensors gradients(parameters.size());
    for (std::size_t i = 0, next = 0; i < parameters.size(); ++i) {
      gradients[i] = parameters[i].requires_grad() ? found[next++] : at::Tensor();
    }
    return gradients;
  }
  const at::Tensor seed = weights.to(losses.options());
  const Graph graph(losses);
  if (std::ranges::any_of(graph.nodes(), is_reentrant_checkpoint) ||
      (!std::ranges::all_of(graph.nodes(), &Node::is_builtin) &&
       std::ranges::none_of(graph.nodes(), has_hook_on_grad, &Node::leaf) &&
       std::ranges::none_of(parameters, has_hook_on_grad))) {
    return gradients_through_grad(losses, seed, parameters, graph);
  }
  return run_autograd(gradient_edges({losses}), {seed}, /*keep_graph=*/false,
                      gradient_edges(parameters));
}

GraphSummary summarize_graph(const at::Tensor& losses) {
  GraphSummary summary;
  if (!losses.requires_grad()) {
    return summary;
  }
  const Graph graph(losses);
  for (const Node node : graph.nodes()) {
    const auto& backward = node.backward();
    summary.hash = c10::hash_combine(summary.hash, typeid(backward).hash_code());
    for (std::uint32_t output = 0; output < node.output_count(); ++output) {
      const auto& metadata = backward.input_metadata(output);
      if (metadata.was_default_constructed() || metadata.is_nested_tensor()) {
        continue;
      }
      summary.has_narrow_floats |= metadata.dtype().itemsize() < sizeof(float);
      for (const std::int64_t size : node.output(output).shape()) {
        summary.hash = c10::hash_combine(summary.hash, size);
      }
    }
  }
  return summary;
}

}  // namespace shoal::compat
