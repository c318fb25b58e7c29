// Operations that join tensors or take parts of them. Along the example dimension, each row keeps
// its owner.

#include <algorithm>

#include "src/clipping/graph/view.h"
#include "src/clipping/rules/rule.h"
#include "src/compat/saved_views.h"

namespace shoal::clipping {
namespace {

// The owners of rows [first, first + count).
Owners::List part_of(const Owners::List& rows, std::int64_t first, std::int64_t count) {
  return {rows.begin() + first, rows.begin() + first + count};
}

Layouts concatenated_layouts(const Operation& operation) {
  const Axis axis = operation.axis();
  Layouts layouts;
  if (wrap_dim(compat::concatenated_dim(operation.node), operation.rank()) != axis.dim) {
    for (std::size_t input = 0; input < operation.inputs.size(); ++input) {
      layouts.push_back(operation.along(input, axis));
    }
    return layouts;
  }
  const Owners::List rows = operation.row_owners();
  std::int64_t first = 0;
  for (const Shape& sizes : compat::concatenated_shapes(operation.node)) {
    // A one-dimensional empty tensor may be joined to any other.
    const std::int64_t count = std::ssize(sizes) == operation.rank() ? sizes[axis.dim] : 0;
    layouts.push_back(operation.with_rows(layouts.size(), axis.dim, part_of(rows, first, count)));
    first += count;
  }
  return layouts;
}

Layouts stacked_layouts(const Operation& operation) {
  const std::int64_t stacked = wrap_dim(compat::stacked_dim(operation.node), operation.rank());
  const std::int64_t dim = operation.axis().dim;
  if (dim != stacked) {
    return operation.all_along(dim > stacked ? dim - 1 : dim);
  }
  Layouts layouts;
  for (const std::int32_t owner : operation.row_owners()) {
    layouts.push_back({Layout::owned, Owners::listed({owner}, operation.examples)});
  }
  return layouts;
}

// For a node whose results lie end to end along `dim` of its input. With `are_rows`, each is one
// row, and lacks that dimension.
Layouts layout_of_parts(std::span<const Operation> parts, std::int64_t dim, bool are_rows) {
  const Operation& first = parts[0];
  const auto beside = [&](const Operation& part) {
    const Axis axis = part.axis();
    return Axis{are_rows && axis.dim >= dim ? axis.dim + 1 : axis.dim, axis.rows};
  };
  const auto has_examples_along = [&](const Operation& part) {
    return part.owners.is_sole() ? dim == 0 : beside(part).dim == dim;
  };
  if (!std::ranges::all_of(parts, has_examples_along)) {
    first.refuse_if_mixing(std::ranges::any_of(parts, [&](const Operation& part) {
      return !part.owners.is_sole() && has_examples_along(part);
    }));
    std::optional<Owners> owners = first.along(0, beside(first)).owners;
    for (const Operation& part : parts.subspan(1)) {
      owners = owners->merged(part.along(0, beside(part)).owners);
      first.refuse_if_mixing(!owners);
    }
    return {{Layout::owned, *owners}};
  }
  Owners::List rows((*first.inputs[0])[dim], Owners::kNobody);
  auto next = rows.begin();
  for (std::uint32_t number = 0; !parts.empty(); ++number) {
    const std::int64_t count = are_rows ? 1 : first.node.output(number).shape()[dim];
    if (parts[0].output_number == number) {
      std::ranges::copy(parts[0].axis().rows.list(count), next);
      parts = parts.subspan(1);
    }
    next += count;
  }
  return {first.with_rows(0, dim, std::move(rows))};
}

Layouts split_layout(std::span<const Operation> parts) {
  const std::int64_t dim = wrap_dim(compat::split_dim(parts[0].node).value(), parts[0].rank());
  return layout_of_parts(parts, dim, /*are_rows=*/false);
}

Layouts unbound_layout(std::span<const Operation> parts) {
  const std::int64_t dim = wrap_dim(compat::unbound_dim(parts[0].node), parts[0].rank() + 1);
  return layout_of_parts(parts, dim, /*are_rows=*/true);
}

Layouts sliced_layout(const Operation& operation) {
  const auto slice = compat::saved_slice(operation.node).value();
  const Axis axis = operation.axis();
  if (wrap_dim(slice.dim, operation.rank()) != axis.dim) {
    return {operation.along(0, axis)};
  }
  const std::int64_t start = slice_start(slice);
  return {
      operation.picked(0, axis.dim, [&](std::int64_t row) { return start + row * slice.step; })};
}

Layouts selected_layout(const Operation& operation) {
  const auto select = compat::saved_select(operation.node).value();
  const std::int64_t removed = wrap_dim(select.dim, operation.rank() + 1);
  if (operation.owners.is_sole() && removed == 0) {
    const std::int64_t index = wrap_dim(select.index, (*operation.inputs[0])[0]);
    return {operation.picked(0, 0, [&](std::int64_t /*row*/) { return index; })};
  }
  const std::int64_t dim = operation.axis().dim;
  return {operation.along(0, dim >= removed ? dim + 1 : dim)};
}

Layouts padded_layout(const Operation& operation) {
  const at::IntArrayRef pad = compat::padding_widths(operation.node);
  const Axis axis = operation.axis();
  const std::int64_t before = 2 * (operation.rank() - 1 - axis.dim);
  if (before >= std::ssize(pad)) {
    return {operation.along(0, axis)};
  }
  return {operation.picked(0, axis.dim, [&](std::int64_t row) { return row - pad[before]; })};
}

}  // namespace

void add_joining_rules(RuleTable& table) {
  table.add({"CatBackward0"}, {concatenated_layouts});
  table.add({"StackBackward0"}, {stacked_layouts});
  table.add({"SplitBackward0", "SplitWithSizesBackward0", "UnsafeSplitBackward0",
             "UnsafeSplitWithSizesBackward0"},
            {.joint_layouts = split_layout});
  table.add({"SliceBackward0"}, {sliced_layout});
  table.add({"SelectBackward0"}, {selected_layout});
  table.add({"UnbindBackward0"}, {.joint_layouts = unbound_layout});
  table.add({"ConstantPadNdBackward0"}, {padded_layout});
}

}  // namespace shoal::clipping
