// A custom autograd function may do anything. The guess is that it keeps the examples apart, in the
// dimensions that have their size. Its backward pass is then followed, to see whether it does.

#include "src/clipping/rules/rule.h"

namespace shoal::clipping {
namespace {

std::optional<Layout> likeliest_layout(const Operation& operation, std::size_t input) {
  const Axis axis = operation.axis();
  if (axis.rows.is_sole()) {
    return operation.along(input, axis);
  }
  const at::IntArrayRef shape = *operation.inputs[input];
  const std::int64_t rank = std::ssize(shape);
  // As from tokens [B, T] to a loss for each example, or the other way.
  const bool leads =
      axis.dim == 0 && axis.rows.is_even() && rank > 0 && axis.rows.period() == operation.output[0];
  if (leads && shape[0] % operation.examples == 0) {
    return operation.along(input, {0, axis.rows.with_run(shape[0] / operation.examples)});
  }
  for (std::int64_t shift = 0; shift < rank; ++shift) {
    if (const auto dim = (axis.dim + shift) % rank; shape[dim] == operation.output[axis.dim]) {
      return operation.along(input, dim);
    }
  }
  return std::nullopt;
}

Layouts guessed_layouts(std::span<const Operation> results) {
  const Operation& first = results[0];
  for (const Operation& result : results) {
    // A function may make something of a gradient of zero, and that would have no owner.
    if (result.axis().rows.has_gaps()) {
      first.refuse("has no clipping rule, and rows that no loss uses");
    }
  }
  Layouts layouts(first.inputs.size());
  for (std::size_t input = 0; input < layouts.size(); ++input) {
    if (!first.needs(input)) {
      continue;
    }
    const auto layout = first.is_parameter(input) ? std::nullopt : likeliest_layout(first, input);
    if (!layout) {
      first.refuse("has no clipping rule, and takes a parameter");
    }
    layouts[input] = *layout;
  }
  return layouts;
}

}  // namespace

Rule guessing_rule() {
  return {.joint_layouts = guessed_layouts, .is_guess = true};
}

}  // namespace shoal::clipping
