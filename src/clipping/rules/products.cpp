// Matrix products, alone or batched, with or without a bias, and with a sparse left operand.

#include <ATen/ATen.h>

#include "src/clipping/rules/rule.h"
#include "src/clipping/terms/ragged_product.h"
#include "src/clipping/terms/sparse.h"
#include "src/clipping/terms/sum.h"
#include "src/compat/device.h"
#include "src/compat/saved_layers.h"
#include "src/compat/sparse.h"

namespace shoal::clipping {
namespace {

// Which operand has the examples: the left in its rows, the right in its columns, or both.
enum class Holder { both, left, right };

Holder holder_of(const Operation& operation) {
  const std::int64_t batch_dims = std::max<std::int64_t>(operation.rank() - 2, 0);
  const std::int64_t dim = operation.axis().dim;
  return dim < batch_dims ? Holder::both : dim == batch_dims ? Holder::left : Holder::right;
}

// Each entry of the sparse matrix sends its row's gradient to one row of the right operand. Those
// are shared if it is a weight, and owned if it has the nodes of a batch of graphs.
Layout layout_behind_sparse(const Operation& operation, std::size_t right) {
  if (!operation.needs(right) || operation.is_parameter(right)) {
    return {};
  }
  const auto entries = compat::entries_of(compat::saved_product(operation.node).left.read());
  const Owners::List own = operation.row_owners();
  Owners::List rows((*operation.inputs[right])[0], Owners::kNobody);
  for (std::size_t entry = 0; entry < entries.rows.size(); ++entry) {
    if (!claim(rows[entries.columns[entry]], own[entries.rows[entry]])) {
      return {};
    }
  }
  return operation.with_rows(right, 0, std::move(rows));
}

TermPtr sparse_gradients(const Operation& operation, const at::Tensor& matrix,
                         const at::Tensor& gradient) {
  compat::SparseEntries entries = compat::entries_of(matrix);
  const Owners::List own = operation.row_owners();
  Owners::List owners(entries.rows.size());
  std::ranges::transform(entries.rows, owners.begin(), [&](auto row) { return own[row]; });
  return sparse_term({.owners = std::move(owners),
                      .table_rows = std::move(entries.columns),
                      .sources = std::move(entries.rows),
                      .factors = entries.values},
                     gradient, *operation.inputs.back(), operation.examples);
}

Layouts product_layouts(const Operation& operation) {
  const auto factors = compat::saved_product(operation.node);
  Layouts layouts(operation.inputs.size());
  const std::size_t left = layouts.size() - 2;
  const bool has_sparse = factors.left_is_sparse || factors.right_is_sparse;
  if (has_sparse &&
      (holder_of(operation) != Holder::left || (factors.left_is_sparse && operation.needs(left)) ||
       (factors.right_is_sparse && operation.needs(left + 1)))) {
    operation.refuse("has a sparse operand that is trained, or has examples in its columns");
  }
  if (factors.left_is_sparse) {
    layouts[left + 1] = layout_behind_sparse(operation, left + 1);
  }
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

Terms product_gradients(const Operation& operation, const at::Tensor& output_gradient,
                        const Backend& backend) {
  const auto factors = compat::saved_product(operation.node);
  at::Tensor gradient = factors.scale.equal(1) ? output_gradient : output_gradient * factors.scale;
  if (gradient.dim() == 1) {
    gradient = gradient.unsqueeze(1);
  }
  Terms terms(operation.inputs.size());
  const std::size_t left = terms.size() - 2;
  if (factors.left_is_sparse) {
    terms[left + 1] = sparse_gradients(operation, factors.left.read(), gradient);
  } else if (holder_of(operation) == Holder::left && operation.needs(left + 1)) {
    terms[left + 1] = outer_products(operation, factors.left.read(), gradient, backend);
  } else if (holder_of(operation) == Holder::right && operation.needs(left)) {
    terms[left] = outer_products(operation, gradient.mT(), factors.right.read().mT(), backend);
  }
  return terms;
}

Layouts grouped_layouts(const Operation& operation) {
  if (!compat::saved_grouped_product(operation.node).groups_rows) {
    operation.refuse("has groups other than of rows");
  }
  operation.require_other_than(1);
  return {operation.along(0, 0)};
}

// As in a mixture of experts, each of whose matrices gets the rows that chose it.
Terms grouped_gradients(const Operation& operation, const at::Tensor& gradient,
                        const Backend& /*backend*/) {
  const auto saved = compat::saved_grouped_product(operation.node);
  const at::Tensor input = saved.left.read();
  const Owners::List owners = operation.row_owners();
  Terms matrices;
  std::int64_t start = 0;
  for (const std::int64_t end : compat::integers_of(saved.ends.read())) {
    TORCH_CHECK(start <= end && end <= std::ssize(owners), "grouped_mm has offsets out of order");
    const RowSorter sorter(std::span<const std::int32_t>(owners).subspan(start, end - start),
                           operation.examples, input.device());
    const auto rows = [&](const at::Tensor& all) {
      return sorter.sorted(all.slice(0, start, end));
    };
    matrices.push_back(sorter.runs().rows() == 0
                           ? nullptr
                           : ragged_product_term(rows(input), rows(gradient), sorter.runs()));
    start = end;
  }
  return {nullptr, stacked_term(matrices, *operation.inputs[1], operation.examples, gradient)};
}

}  // namespace

TermPtr outer_products(const Operation& operation, const at::Tensor& first,
                       const at::Tensor& second, const Backend& backend) {
  const std::int64_t dim = first.dim() - 2;
  if (!operation.is_even()) {
    const RowSorter sorter = operation.sorter(first.device());
    const auto term = [&](const at::Tensor& one, const at::Tensor& other) {
      return ragged_product_term(sorter.sorted(one), sorter.sorted(other), sorter.runs());
    };
    if (dim == 0) {
      return term(first, second);
    }
    Terms matrices;
    for (std::int64_t group = 0; group < first.size(0); ++group) {
      matrices.push_back(term(first[group], second[group]));
    }
    return stacked_term(matrices, {first.size(0), first.size(2), second.size(2)},
                        operation.examples, first);
  }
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

void add_product_rules(RuleTable& table) {
  table.add({"MmBackward0", "AddmmBackward0", "BmmBackward0", "BaddbmmBackward0", "MvBackward0",
             "AddmvBackward0", "SparseAddmmBackward0"},
            {product_layouts, product_gradients});
  table.add({"GroupedMmBackward0"}, {grouped_layouts, grouped_gradients});
}

}  // namespace shoal::clipping
