// Operations that join tensors or take parts of them. Along the example dimension that is harmless
// only in whole periods, as with several views of each example stacked in one batch.

#include "src/clipping/graph/view.h"
#include "src/clipping/rules/rule.h"
#include "src/compat/nodes.h"

namespace shoal::clipping {
namespace {

Layouts concatenated_layouts(const Operation& operation) {
  const auto& node = operation.as<ops::CatBackward0>();
  const Axis axis = operation.axis();
  if (wrap_dim(node.dim, operation.rank()) == axis.dim) {
    for (const auto& sizes : node.tensors_args_sizes_symint) {
      // A one-dimensional empty tensor may be joined to any other.
      if (std::ssize(sizes) != operation.rank()) {
        continue;
      }
      operation.refuse_if_mixing(sizes[axis.dim].expect_int() % operation.period() != 0);
    }
  }
  Layouts layouts;
  for (std::size_t input = 0; input < operation.inputs.size(); ++input) {
    layouts.push_back(operation.along(input, axis));
  }
  return layouts;
}

Layouts stacked_layouts(const Operation& operation) {
  const std::int64_t stacked = wrap_dim(operation.as<ops::StackBackward0>().dim, operation.rank());
  operation.require_other_than(stacked);
  const std::int64_t dim = operation.axis().dim;
  return operation.all_along(dim > stacked ? dim - 1 : dim);
}

Layouts split_layout(const Operation& operation) {
  const Axis axis = operation.axis();
  if (wrap_dim(*split_dimension(operation.node), operation.rank()) == axis.dim) {
    for (std::uint32_t part = 0; part < operation.node.num_inputs(); ++part) {
      const Shape shape = shape_of(Edge(operation.node.getptr(), part));
      operation.refuse_if_mixing(shape[axis.dim] % operation.period() != 0);
    }
  }
  return {operation.along(0, axis)};
}

Layouts sliced_layout(const Operation& operation) {
  const auto& node = operation.as<ops::SliceBackward0>();
  Axis axis = operation.axis();
  if (wrap_dim(node.dim, operation.rank()) == axis.dim) {
    const std::int64_t step = node.step.expect_int();
    axis.run *= step;
    operation.refuse_if_mixing(slice_start(node) % (axis.run * operation.examples) >= step);
  }
  return {operation.along(0, axis)};
}

template <typename Backward>
Layouts selected_layout(const Operation& operation) {
  const std::int64_t removed = wrap_dim(operation.as<Backward>().dim, operation.rank() + 1);
  const std::int64_t dim = operation.axis().dim;
  return {operation.along(0, dim >= removed ? dim + 1 : dim)};
}

Layouts padded_layout(const Operation& operation) {
  const auto& pad = operation.as<ops::ConstantPadNdBackward0>().pad;
  const Axis axis = operation.axis();
  const std::int64_t before = 2 * (operation.rank() - 1 - axis.dim);
  operation.refuse_if_mixing(before < std::ssize(pad) &&
                             pad[before].expect_int() % operation.period() != 0);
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
  table.add({"SelectBackward0"}, {selected_layout<ops::SelectBackward0>});
  table.add({"UnbindBackward0"}, {selected_layout<ops::UnbindBackward0>});
  table.add({"ConstantPadNdBackward0"}, {padded_layout});
}

}  // namespace shoal::clipping
