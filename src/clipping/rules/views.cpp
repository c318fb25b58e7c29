// Operations that rearrange or repeat elements.

#include <algorithm>

#include "src/clipping/graph/strided.h"
#include "src/clipping/graph/view.h"
#include "src/clipping/rules/rule.h"
#include "src/compat/saved_views.h"

namespace shoal::clipping {
namespace {

Layouts keep_row_major_layout(const Operation& operation) {
  return {{Layout::owned, operation.owners}};
}

Layouts permuted_layout(const Operation& operation) {
  if (operation.owners.is_sole()) {
    return operation.all_of_sole_owner();
  }
  return {operation.along(
      0, (*dimension_order(operation.node, operation.rank()))[operation.axis().dim])};
}

// Expanding is repeating a dimension of size 1.
Layouts repeated_layout(const Operation& operation) {
  const Shape& input = *operation.inputs[0];
  const Axis axis = operation.axis();
  const std::int64_t dim = axis.dim - (operation.rank() - std::ssize(input));
  if (operation.owners.is_sole()) {
    return {operation.is_parameter(0) ? Layout{Layout::shared} : operation.along(0, axis)};
  }
  const bool can_fold_copies = axis.rows.is_even() || axis.dim == 0;
  if (dim < 0 || input[dim] == 1 || (can_fold_copies && axis.rows.run() % input[dim] == 0)) {
    return {{Layout::shared}};
  }
  return {operation.picked(0, dim, [&](std::int64_t row) { return row % input[dim]; })};
}

Terms repeated_gradients(const Operation& operation, const at::Tensor& gradient,
                         const Backend& /*backend*/) {
  return {dense_term(operation.fold(gradient, *operation.inputs[0]))};
}

Layouts as_strided_layout(const Operation& operation) {
  const auto saved = compat::saved_as_strided(operation.node);
  const Geometry view{operation.output, saved.strides, saved.offset};
  return {{Layout::owned, owners_of_base(operation, view, saved.base)}};
}

Layouts unfolded_layout(const Operation& operation) {
  operation.require_other_than(-1);
  operation.require_other_than(
      wrap_dim(compat::unfolded_dim(operation.node), operation.rank() - 1));
  return operation.all_along(operation.axis().dim);
}

Layouts diagonal_layout(const Operation& operation) {
  const auto dims = compat::diagonal_dims(operation.node);
  operation.require_other_than(-1);
  const std::int64_t first = wrap_dim(dims.first, operation.rank() + 1);
  const std::int64_t second = wrap_dim(dims.second, operation.rank() + 1);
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
  table.add({"AsStridedBackward0", "AsStridedBackward1"}, {as_strided_layout});
  table.add({"UnfoldBackward0"}, {unfolded_layout});
  table.add({"DiagonalBackward0"}, {diagonal_layout});
}

}  // namespace shoal::clipping
