#include "src/compat/own_node.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>

#include "src/compat/autograd_engine.h"

namespace shoal::compat {
namespace {

class SecondDerivative final : public OwnOperation {
 public:
  std::string name() const override { return kSecondDerivativeName; }

  Tensors backward(const Tensors& /*gradients*/, const Tensors& /*saved*/,
                   const std::vector<bool>& /*needed*/) const override {
    TORCH_CHECK(false,
                "The loss function takes a second derivative through a recurrent layer, which "
                "shoal has replaced by its own. Set clipping_method to 'one_at_a_time'.");
  }
};

bool wants_gradient(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad();
}

class OwnNode final : public torch::autograd::Node {
 public:
  explicit OwnNode(std::shared_ptr<const OwnOperation> operation)
      : operation(std::move(operation)) {}

  std::string name() const override { return operation->name(); }
  void release_variables() override {
    for (auto& variable : saved) {
      variable.reset_data();
    }
  }

  std::shared_ptr<const OwnOperation> operation;
  std::vector<torch::autograd::SavedVariable> saved;

 private:
  Tensors apply(Tensors&& gradients) override {
    Tensors values;
    for (const auto& variable : saved) {
      values.push_back(variable.unpack(getptr()));
    }
    std::vector<bool> needed(num_outputs());
    for (std::size_t input = 0; input < num_outputs(); ++input) {
      needed[input] = task_should_compute_output(input);
    }
    Tensors found;
    {
      const c10::NoGradGuard no_grad;
      found = operation->backward(gradients, values, needed);
    }
    if (c10::GradMode::is_enabled()) {
      for (at::Tensor& gradient : found) {
        gradient = gradient.defined() ? gradient.detach() : gradient;
      }
      auto unknown = make_node<OwnNode>(std::make_shared<SecondDerivative>());
      unknown->set_next_edges(torch::autograd::edge_list(next_edges()));
      torch::autograd::set_history(found, unknown);
    }
    return found;
  }
};

}  // namespace

void attach(std::shared_ptr<const OwnOperation> operation, const Tensors& inputs,
            const Tensors& results, const Tensors& saved) {
  if (!c10::GradMode::is_enabled() || std::ranges::none_of(inputs, wants_gradient)) {
    return;
  }
  const NodeOwner owner = make_node<OwnNode>(std::move(operation));
  owner->set_next_edges(torch::autograd::collect_next_edges(inputs));
  for (const at::Tensor& tensor : saved) {
    dynamic_cast<OwnNode&>(*owner).saved.emplace_back(tensor.defined() ? tensor.detach() : tensor,
                                                      /*is_output=*/false);
  }
  torch::autograd::set_history(results, owner);
}

const OwnOperation* own_operation_of(Node node) {
  const auto* own = dynamic_cast<const OwnNode*>(&node.backward());
  return own != nullptr ? own->operation.get() : nullptr;
}

SavedTensor saved_by_own_node(Node node, std::size_t which) {
  return {node, dynamic_cast<OwnNode&>(node.backward()).saved.at(which)};
}

}  // namespace shoal::compat
