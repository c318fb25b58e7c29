// Operations that rearrange or repeat elements.

#include <algorithm>

#include "src/clipping/graph/strided.h"
#include "src/clipping/graph/view.h"
#include "src/clipping/rules/rule.h"
#include "src/compat/nodes.h"

namespace shoal::clipping {
namespace {

Layouts keep_row_major_layout(const Operation& operation) {
  return {{Layout::owned, operation.inner}};
}

Layouts permuted_layout(const Operation& operation) {
  return {operation.along(
      0, (*dimension_order(operation.node, operation.rank()))[operation.axis().dim])};
}

// Expanding is repeating a dimension of size 1.
Layouts repeated_layout(const Operation& operation) {
  const Shape& input = *operation.inputs[0];
  const Axis axis = operation.axis();
  const std::int64_t dim = axis.dim - (operation.rank() - std::ssize(input));
  if (dim < 0 || axis.run % input[dim] == 0) {
    return {{Layout::shared}};
  }
  return {operation.along(0, {.dim = dim, .run = axis.run})};
}

Terms repeated_gradients(const Operation& operation, const at::Tensor& gradient) {
  return {dense_term(operation.fold(gradient, *operation.inputs[0]))};
}

template <typename Backward>
Layouts as_strided_layout(const Operation& operation) {
  const auto& node = operation.as<Backward>();
  const at::TensorGeometry& base = node.self_geometry;
  const std::int64_t offset =
      node.storage_offset ? node.storage_offset->expect_int() - base.storage_offset() : 0;
  return {{Layout::owned,
           inner_in_same_memory(operation,
                                {operation.output, C10_AS_INTARRAYREF_SLOW(node.stride), offset},
                                {base.sizes(), base.strides()})}};
}

Layouts unfolded_layout(const Operation& operation) {
  operation.require_other_than(-1);
  operation.require_other_than(
      wrap_dim(operation.as<ops::UnfoldBackward0>().dimension, operation.rank() - 1));
  return operation.all_along(operation.axis().dim);
}

Layouts diagonal_layout(const Operation& operation) {
  const auto& node = operation.as<ops::DiagonalBackward0>();
  operation.require_other_than(-1);
  const std::int64_t first = wrap_dim(node.dim1, operation.rank() + 1);
  const std::int64_t second = wrap_dim(node.dim2, operation.rank() + 1);
  std::int64_t dim = operation.axis().dim;
  dim += dim >= std::min(first, second) ? 1 : 0;
  dim += dim >= std::max(first, second) ? 1 : 0;
  return {operation.along(0, dim)};
}

}  // namespace

void add_view_rules(RuleTable& table) {
  for (const auto& name : reshaping_nodes()) {
    table.add({name}, {keep_row_major_layout});
  }
  table.add(
      {"PermuteBackward0", "TBackward0", "TBackward1", "TransposeBackward0", "TransposeBackward1"},
      {permuted_layout});
  table.add({"ExpandBackward0", "RepeatBackward0"}, {repeated_layout, repeated_gradients});
  table.add({"AsStridedBackward0"}, {as_strided_layout<ops::AsStridedBackward0>});
  table.add({"AsStridedBackward1"}, {as_strided_layout<ops::AsStridedBackward1>});
  table.add({"UnfoldBackward0"}, {unfolded_layout});
  table.add({"DiagonalBackward0"}, {diagonal_layout});
}

}  // namespace shoal::clipping
