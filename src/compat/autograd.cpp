#include "src/compat/autograd.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <mutex>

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

// Comes after the user's hooks on a parameter, and leaves autograd nothing to keep.
class GradientTaker final : public torch::autograd::FunctionPreHook {
 public:
  explicit GradientTaker(std::function<void(const at::Tensor&)> take) : take_(std::move(take)) {}

  Tensors operator()(const Tensors& gradients) override {
    take_(gradients[0]);
    return Tensors(1);
  }

 private:
  std::function<void(const at::Tensor&)> take_;
};

// A custom function may hide parameters from the graph, and give their gradients only through
// .grad, as reentrant checkpointing does.
bool needs_pass_through_grad(const Graph& graph, const Tensors& parameters) {
  return std::ranges::any_of(graph.nodes(), is_reentrant_checkpoint) ||
         (!std::ranges::all_of(graph.nodes(), &Node::is_builtin) &&
          std::ranges::none_of(graph.nodes(), has_hook_on_grad, &Node::leaf) &&
          std::ranges::none_of(parameters, has_hook_on_grad));
}

// Returns what is left in each parameter's .grad.
Tensors pass_through_grad(const at::Tensor& losses, const at::Tensor& seed,
                          const Tensors& parameters, const Graph& graph, bool keep_graph) {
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
  run_autograd(gradient_edges({losses}), {seed}, keep_graph, {});
  Tensors gradients;
  for (const auto& parameter : parameters) {
    gradients.push_back(parameter.grad());
  }
  return gradients;
}

}  // namespace

void stream_gradients(const at::Tensor& losses, const at::Tensor& weights,
                      const Tensors& parameters, bool keep_graph, const TakeGradient& take) {
  // Autograd has a thread for each device.
  std::mutex mutex;
  Tensors trainable;
  std::vector<std::function<void(const at::Tensor&)>> takers;
  const auto remove_takers = c10::make_scope_exit([&] {
    for (const at::Tensor& parameter : trainable) {
      std::erase_if(torch::autograd::impl::hooks(parameter), [](const auto& hook) {
        return dynamic_cast<const GradientTaker*>(hook.get()) != nullptr;
      });
    }
  });
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    // The loss function may have frozen some, and autograd has no edge to those.
    if (!parameters[i].requires_grad()) {
      continue;
    }
    trainable.push_back(parameters[i]);
    takers.emplace_back([&, i](const at::Tensor& gradient) {
      if (gradient.defined() && !gradient._is_zerotensor()) {
        const std::scoped_lock lock(mutex);
        take(i, gradient.to_dense().resolve_neg());
      }
    });
    torch::autograd::impl::add_hook(parameters[i], std::make_unique<GradientTaker>(takers.back()));
  }
  if (!losses.requires_grad() || trainable.empty()) {
    return;
  }
  const at::Tensor seed = weights.to(losses.options());
  const Graph graph(losses);
  const Tensors left =
      needs_pass_through_grad(graph, trainable)
          ? pass_through_grad(losses, seed, trainable, graph, keep_graph)
          : run_autograd(gradient_edges({losses}), {seed}, keep_graph, gradient_edges(trainable));
  for (std::size_t i = 0; i < left.size(); ++i) {
    takers[i](left[i]);
  }
}

Tensors parameter_gradients(const at::Tensor& losses, const at::Tensor& weights,
                            const Tensors& parameters) {
  Tensors gradients(parameters.size());
  stream_gradients(losses, weights, parameters, /*keep_graph=*/false,
                   [&](std::size_t i, const at::Tensor& piece) {
                     gradients[i] = gradients[i].defined() ? gradients[i] + piece : piece;
                   });
  return gradients;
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
