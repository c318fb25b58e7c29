#include "src/compat/rewiring.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/tensor.h>

#include "src/compat/autograd_engine.h"
#include "src/compat/light_views.h"

namespace shoal::compat {
namespace {

NodeOwner owner_of(Node node) {
  return node ? node.backward().getptr() : NodeOwner();
}

void deliver(const at::Tensor& gradient, const Rewiring::Receiver& receiver) {
  // Autograd's own zeros may have no memory behind them.
  if (gradient.defined() && !gradient._is_zerotensor()) {
    receiver(gradient);
  }
}

class SinkNode final : public torch::autograd::Node {
 public:
  // The highest sequence number runs first, so that the gradient is freed at once.
  explicit SinkNode(Rewiring::Receiver receiver)
      : torch::autograd::Node(UINT64_MAX), receiver_(std::move(receiver)) {}

 private:
  Tensors apply(Tensors&& gradients) override {
    deliver(gradients[0], receiver_);
    return {};
  }

  Rewiring::Receiver receiver_;
};

class HookBefore final : public torch::autograd::FunctionPreHook {
 public:
  explicit HookBefore(std::function<Tensors(const Tensors&)> hook) : hook_(std::move(hook)) {}

  Tensors operator()(const Tensors& gradients) override { return hook_(gradients); }

 private:
  std::function<Tensors(const Tensors&)> hook_;
};

class HookAfter final : public torch::autograd::FunctionPostHook {
 public:
  explicit HookAfter(std::function<void(const Tensors&)> hook) : hook_(std::move(hook)) {}

  Tensors operator()(const Tensors& results, const Tensors& /*gradients*/) override {
    hook_(results);
    return results;
  }

 private:
  std::function<void(const Tensors&)> hook_;
};

}  // namespace

Tensors gradients_from(const std::vector<Edge>& roots, const Tensors& seeds,
                       const Tensors& parameters) {
  std::vector<torch::autograd::Edge> edges;
  edges.reserve(roots.size());
  for (const Edge& root : roots) {
    edges.emplace_back(owner_of(root.node), root.output);
  }
  return run_autograd(edges, seeds, /*keep_graph=*/true, gradient_edges(parameters));
}

Rewiring::~Rewiring() {
  for (auto step = undo_.rbegin(); step != undo_.rend(); ++step) {
    (*step)();
  }
}

void Rewiring::redirect(Node node, std::size_t input, Node target) {
  auto& backward = node.backward();
  undo_.emplace_back([owner = owner_of(node), input, earlier = backward.next_edge(input)] {
    owner->next_edges()[input] = earlier;
  });
  backward.next_edges()[input] = torch::autograd::Edge(owner_of(target), 0);
  // An in-place operation on a view keeps a second copy of every edge but the first.
  const auto* copy = dynamic_cast<const torch::autograd::CopySlices*>(&backward);
  if (copy != nullptr && copy->fn && input != 0) {
    redirect(Node(copy->fn.get()), input, target);
  }
}

void Rewiring::sever(Node node, std::size_t input) {
  redirect(node, input, Node());
}

void Rewiring::divert(Node node, std::size_t input, at::IntArrayRef shape, Receiver receiver) {
  const NodeOwner sink = make_node<SinkNode>(std::move(receiver));
  const at::TensorOptions options = node.output(0).options();
  if (!blank_.defined() || blank_.dtype() != options.dtype() ||
      blank_.device() != options.device()) {
    blank_ = at::empty({}, options);
  }
  sink->add_input_metadata(light_view(blank_, shape, Shape(shape.size(), 0)));
  redirect(node, input, Node(sink.get()));
}

void Rewiring::watch(Node node, Receiver receiver) {
  node.backward().add_pre_hook(
      std::make_unique<HookBefore>([receiver = std::move(receiver)](const Tensors& gradients) {
        deliver(gradients[0], receiver);
        return gradients;
      }));
  undo_.emplace_back([owner = owner_of(node)] { owner->pre_hooks().pop_back(); });
}

void Rewiring::surround(Node node, std::function<Tensors(const Tensors&)> before,
                        std::function<void(const Tensors&)> after) {
  node.backward().add_pre_hook(std::make_unique<HookBefore>(std::move(before)));
  const auto key = node.backward().add_post_hook(std::make_unique<HookAfter>(std::move(after)));
  undo_.emplace_back([owner = owner_of(node), key] {
    owner->pre_hooks().pop_back();
    owner->del_post_hook(key);
  });
}

void Rewiring::backward(const at::Tensor& losses) {
  run_autograd(gradient_edges({losses}), {at::ones_like(losses)}, /*keep_graph=*/false, {});
}

}  // namespace shoal::compat
