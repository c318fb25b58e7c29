// Matrix products, alone or batched, with or without a bias.

#include <ATen/ATen.h>

#include "src/clipping/rules/rule.h"
#include "src/compat/nodes.h"

namespace shoal::clipping {
namespace {

// bias + scale * left @ right. A factor is saved only if the other one needs a gradient.
struct Factors {
  torch::autograd::SavedVariable& left;
  torch::autograd::SavedVariable& right;
  at::Scalar scale = 1;
  bool dense = true;
};

Factors factors_of(ops::MmBackward0& node) {
  return {node.self_, node.mat2_, 1,
          node.self_layout == at::kStrided && node.mat2_layout == at::kStrided};
}
Factors factors_of(ops::AddmmBackward0& node) {
  return {node.mat1_, node.mat2_, node.alpha,
          node.mat1_layout == at::kStrided && node.mat2_layout == at::kStrided};
}
Factors factors_of(ops::BmmBackward0& node) {
  return {node.self_, node.mat2_};
}
Factors factors_of(ops::BaddbmmBackward0& node) {
  return {node.batch1_, node.batch2_, node.alpha};
}
Factors factors_of(ops::MvBackward0& node) {
  return {node.self_, node.vec_};
}
Factors factors_of(ops::AddmvBackward0& node) {
  return {node.mat_, node.vec_, node.alpha};
}

// Which operand has the examples: the left in its rows, the right in its columns, or both.
enum class Holder { both, left, right };

Holder holder_of(const Operation& operation) {
  const std::int64_t batch_dims = std::max<std::int64_t>(operation.rank() - 2, 0);
  const std::int64_t dim = operation.axis().dim;
  return dim < batch_dims ? Holder::both : dim == batch_dims ? Holder::left : Holder::right;
}

template <typename Backward>
Layouts product_layouts(const Operation& operation) {
  if (!factors_of(operation.as<Backward>()).dense) {
    operation.refuse("has a sparse operand");
  }
  Layouts layouts(operation.inputs.size());
  const std::size_t left = layouts.size() - 2;
  const std::int64_t dim = operation.axis().dim;
  if (left == 1) {
    layouts[0] = operation.broadcast(0);
  }
  if (holder_of(operation) != Holder::right) {
    layouts[left] = operation.along(left, dim);
  }
  if (holder_of(operation) != Holder::left) {
    layouts[left + 1] = operation.along(left + 1, dim);
  }
  return layouts;
}

// The gradient of a shared operand: for each example, the sum over its rows of `first` x `second`.
// Both are [rows, width], or [groups, rows, width] in a batched product.
TermPtr outer_products(const Operation& operation, const at::Tensor& first,
                       const at::Tensor& second) {
  const std::int64_t dim = first.dim() - 2;
  const at::Tensor first_rows = operation.by_example(first, dim);
  const at::Tensor second_rows = operation.by_example(second, dim);
  if (dim == 0) {
    return product_term(first_rows, second_rows);
  }
  if (first.size(0) == 1) {
    return product_term(first_rows.squeeze(1), second_rows.squeeze(1));
  }
  const auto type = wide_type(first);
  return dense_term(at::matmul(first_rows.to(type).mT(), second_rows.to(type)));
}

template <typename Backward>
Terms product_gradients(const Operation& operation, const at::Tensor& output_gradient) {
  const Factors factors = factors_of(operation.as<Backward>());
  at::Tensor gradient = factors.scale.equal(1) ? output_gradient : output_gradient * factors.scale;
  if (gradient.dim() == 1) {
    gradient = gradient.unsqueeze(1);
  }
  Terms terms(operation.inputs.size());
  const std::size_t left = terms.size() - 2;
  if (holder_of(operation) == Holder::left && operation.needs(left + 1)) {
    terms[left + 1] = outer_products(operation, operation.saved(factors.left), gradient);
  } else if (holder_of(operation) == Holder::right && operation.needs(left)) {
    terms[left] = outer_products(operation, gradient.mT(), operation.saved(factors.right).mT());
  }
  return terms;
}

template <typename Backward>
Rule product_rule() {
  return {product_layouts<Backward>, product_gradients<Backward>};
}

}  // namespace

void add_product_rules(RuleTable& table) {
  table.add({"MmBackward0"}, product_rule<ops::MmBackward0>());
  table.add({"AddmmBackward0"}, product_rule<ops::AddmmBackward0>());
  table.add({"BmmBackward0"}, product_rule<ops::BmmBackward0>());
  table.add({"BaddbmmBackward0"}, product_rule<ops::BaddbmmBackward0>());
  table.add({"MvBackward0"}, product_rule<ops::MvBackward0>());
  table.add({"AddmvBackward0"}, product_rule<ops::AddmvBackward0>());
}

}  // namespace shoal::clipping
