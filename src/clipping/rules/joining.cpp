// Operations that join tensors or take parts of them. Along the example dimension that is harmless
// only in whole periods, as with several views of each example stacked in one batch.

#include "src/clipping/graph/view.h"
#include "src/clipping/rules/rule.h"
#include "src/compat/saved_views.h"

namespace shoal::clipping {
namespace {

Layouts concatenated_layouts(const Operation& operation) {
  const Axis axis = operation.axis();
  if (wrap_dim(compat::concatenated_dim(operation.node), operation.rank()) == axis.dim) {
    for (const Shape& sizes : compat::concatenated_shapes(operation.node)) {
      // A one-dimensional empty tensor may be joined to any other.
      if (std::ssize(sizes) != operation.rank()) {
        continue;
      }
      operation.refuse_if_mixing(sizes[axis.dim] % operation.period() != 0);
    }
  }
  Layouts layouts;
  for (std::size_t input = 0; input < operation.inputs.size(); ++input) {
    layouts.push_back(operation.along(input, axis));
  }
  return layouts;
}

Layouts stacked_layouts(const Operation& operation) {
  const std::int64_t stacked = wrap_dim(compat::stacked_dim(operation.node), operation.rank());
  operation.require_other_than(stacked);
  const std::int64_t dim = operation.axis().dim;
  return operation.all_along(dim > stacked ? dim - 1 : dim);
}

Layouts split_layout(const Operation& operation) {
  const Axis axis = operation.axis();
  if (wrap_dim(compat::split_dim(operation.node).value(), operation.rank()) == axis.dim) {
    for (std::uint32_t part = 0; part < operation.node.output_count(); ++part) {
      const Shape shape = operation.node.output(part).shape();
      operation.refuse_if_mixing(shape[axis.dim] % operation.period() != 0);
    }
  }
  return {operation.along(0, axis)};
}

Layouts sliced_layout(const Operation& operation) {
  const auto slice = compat::saved_slice(operation.node).value();
  Axis axis = operation.axis();
  if (wrap_dim(slice.dim, operation.rank()) == axis.dim) {
    axis.run *= slice.step;
    operation.refuse_if_mixing(slice_start(slice) % (axis.run * operation.examples) >= slice.step);
  }
  return {operation.along(0, axis)};
}

// The output is the input without dimension `given`, which may count from the end.
Layouts layout_without(const Operation& operation, std::int64_t given) {
  const std::int64_t removed = wrap_dim(given, operation.rank() + 1);
  const std::int64_t dim = operation.axis().dim;
  return {operation.along(0, dim >= removed ? dim + 1 : dim)};
}

Layouts selected_layout(const Operation& operation) {
  return layout_without(operation, compat::saved_select(operation.node).value().dim);
}

Layouts unbound_layout(const Operation& operation) {
  return layout_without(operation, compat::unbound_dim(operation.node));
}

Layouts padded_layout(const Operation& operation) {
  const at::IntArrayRef pad = compat::padding_widths(operation.node);
  const Axis axis = operation.axis();
  const std::int64_t before = 2 * (operation.rank() - 1 - axis.dim);
  operation.refuse_if_mixing(before < std::ssize(pad) && pad[before] % operation.period() != 0);
  return {operation.along(0, axis)};
}

}  // namespace

void add_joining_rules(RuleTable& table) {
  table.add({"CatBackward0"}, {concatenated_layouts});
  table.add({"StackBackward0"}, {stacked_layouts});
  table.add({"SplitBackward0", "SplitWithSizesBackward0", "UnsafeSplitBackward0",
             "UnsafeSplitWithSizesBackward0"},
            {split_layout});
  table.add({"SliceBackward0"}, {sliced_layout});
  table.add({"SelectBackward0"}, {selected_layout});
  table.add({"UnbindBackward0"}, {unbound_layout});
  table.add({"ConstantPadNdBackward0"}, {padded_layout});
}

}  // namespace shoal::clipping
