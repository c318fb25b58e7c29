// Matrix products, alone or batched, with or without a bias.

#include <ATen/ATen.h>

#include "src/clipping/rules/rule.h"
#include "src/compat/saved_layers.h"

namespace shoal::clipping {
namespace {

// Which operand has the examples: the left in its rows, the right in its columns, or both.
enum class Holder { both, left, right };

Holder holder_of(const Operation& operation) {
  const std::int64_t batch_dims = std::max<std::int64_t>(operation.rank() - 2, 0);
  const std::int64_t dim = operation.axis().dim;
  return dim < batch_dims ? Holder::both : dim == batch_dims ? Holder::left : Holder::right;
}

Layouts product_layouts(const Operation& operation) {
  if (!compat::saved_product(operation.node).dense) {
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
                       const at::Tensor& second, const Backend& backend) {
  const std::int64_t dim = first.dim() - 2;
  const at::Tensor first_rows = operation.by_example(first, dim);
  const at::Tensor second_rows = operation.by_example(second, dim);
  if (dim == 0) {
    return product_term(first_rows, second_rows);
  }
  if (first.size(0) == 1) {
    return product_term(first_rows.squeeze(1), second_rows.squeeze(1));
  }
  const auto type = backend.products().gradient_type(first);
  return dense_term(at::matmul(first_rows.to(type).mT(), second_rows.to(type)));
}

Terms product_gradients(const Operation& operation, const at::Tensor& output_gradient,
                        const Backend& backend) {
  const auto factors = compat::saved_product(operation.node);
  at::Tensor gradient = factors.scale.equal(1) ? output_gradient : output_gradient * factors.scale;
  if (gradient.dim() == 1) {
    gradient = gradient.unsqueeze(1);
  }
  Terms terms(operation.inputs.size());
  const std::size_t left = terms.size() - 2;
  if (holder_of(operation) == Holder::left && operation.needs(left + 1)) {
    terms[left + 1] = outer_products(operation, factors.left.read(), gradient, backend);
  } else if (holder_of(operation) == Holder::right && operation.needs(left)) {
    terms[left] = outer_products(operation, gradient.mT(), factors.right.read().mT(), backend);
  }
  return terms;
}

}  // namespace

void add_product_rules(RuleTable& table) {
  table.add({"MmBackward0", "AddmmBackward0", "BmmBackward0", "BaddbmmBackward0", "MvBackward0",
             "AddmvBackward0"},
            {product_layouts, product_gradients});
}

}  // namespace shoal::clipping
