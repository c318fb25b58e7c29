#include "src/compat/graph.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/tensor.h>

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "src/compat/observers.h"
#include "src/compat/own_node.h"

namespace shoal::compat {
namespace {

template <typename Pointer>
std::vector<Pointer> nodes_below(const Pointer& root) {
  std::vector<Pointer> order;
  std::unordered_set<const void*> seen{root.get()};
  std::vector<std::pair<Pointer, std::size_t>> path{{root, 0}};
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

}  // namespace

std::string Node::name() const {
  return backward_->name();
}

std::uint64_t Node::number() const {
  return backward_->sequence_nr();
}

std::uint64_t next_node_number() {
  return at::sequence_number::peek();
}

std::size_t Node::input_count() const {
  return backward_->num_outputs();
}

std::uint32_t Node::output_count() const {
  return backward_->num_inputs();
}

Edge Node::input(std::size_t index) const {
  const auto& edge = backward_->next_edge(index);
  return {Node(edge.function.get()), edge.input_nr};
}

Edge Node::output(std::uint32_t index) const {
  return {*this, index};
}

at::Tensor Node::leaf() const {
  if (backward_->num_outputs() != 0) {
    return {};
  }
  const auto* accumulator = dynamic_cast<const torch::autograd::AccumulateGrad*>(backward_);
  return accumulator != nullptr ? accumulator->variable : at::Tensor();
}

bool Node::is_builtin() const {
  const auto& type = typeid(*backward_);
  if (std::string_view(type.name()).starts_with("N5torch8autograd9generated")) {
    return true;
  }
  if (const auto* copy = dynamic_cast<const torch::autograd::CopySlices*>(backward_)) {
    return copy->fn && Node(copy->fn.get()).is_builtin();
  }
  return type == typeid(torch::autograd::CopyBackwards) || leaf().defined() ||
         own_operation_of(*this) != nullptr;
}

bool Node::has_gradient_hooks() const {
  auto& node = *backward_;
  // A leaf's own node never runs here, so only the hooks on the tensor count.
  return !std::ranges::all_of(node.tensor_pre_hooks(), [](auto& hook) {
    return is_observer(*hook);
  }) || (node.num_outputs() != 0 && !(node.pre_hooks().empty() && node.post_hooks().empty()));
}

Shape Edge::shape() const {
  const auto& metadata = node.backward().input_metadata(output);
  return Shape(C10_AS_INTARRAYREF_SLOW(metadata.shape_as_dim_vector()));
}

at::TensorOptions Edge::options() const {
  return node.backward().input_metadata(output).options();
}

Graph::Graph(const at::Tensor& result) {
  const auto root = torch::autograd::impl::gradient_edge(result);
  root_ = {Node(root.function.get()), root.input_nr};
  auto owners = nodes_below(root.function);
  nodes_.reserve(owners.size());
  for (const auto& owner : owners) {
    nodes_.emplace_back(owner.get());
  }
  owners_ = std::make_shared<decltype(owners)>(std::move(owners));
}

}  // namespace shoal::compat
