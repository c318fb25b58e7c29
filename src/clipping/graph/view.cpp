#include "src/clipping/graph/view.h"

#include <ATen/ATen.h>
#include <ATen/TensorUtils.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <numeric>

#include "src/clipping/graph/operation.h"
#include "src/compat/nodes.h"

namespace shoal::clipping {
namespace {

std::int64_t last_element(const View& view) {
  std::int64_t last = view.offset;
  for (std::size_t dim = 0; dim < view.sizes.size(); ++dim) {
    last += (view.sizes[dim] - 1) * view.strides[dim];
  }
  return last;
}

View sliced(View view, std::int64_t dim, std::int64_t start, std::int64_t step,
            const Shape& shape) {
  view.offset += start * view.strides[dim];
  view.strides[dim] *= step;
  view.sizes = shape;
  return view;
}

bool only_reshapes(const Node& node) {
  return is_builtin(node) && reshaping_nodes().contains(node.name());
}

bool may_be_view(const Node& node) {
  const auto& type = typeid(node);
  return only_reshapes(node) || dimension_order(node, 0) || split_dimension(node) ||
         type == typeid(ops::SliceBackward0) || type == typeid(ops::SelectBackward0);
}

template <typename... Splits>
std::optional<std::int64_t> dimension_of_any(const Node& node) {
  std::optional<std::int64_t> dim;
  ((typeid(node) == typeid(Splits) && (dim = static_cast<const Splits&>(node).dim)), ...);
  return dim;
}

// The output that `edge` stands for, given the node's input as a view; nothing if it is no view.
std::optional<View> view_after(const Edge& edge, View view) {
  Node& node = *edge.function;
  const Shape shape = shape_of(edge);
  const std::int64_t rank = std::ssize(view.sizes);
  if (only_reshapes(node)) {
    return view.reshaped(shape);
  }
  if (const auto order = dimension_order(node, rank)) {
    View permuted = view;
    for (std::int64_t dim = 0; dim < rank; ++dim) {
      permuted.sizes[dim] = view.sizes[(*order)[dim]];
      permuted.strides[dim] = view.strides[(*order)[dim]];
    }
    return permuted;
  }
  if (const auto* slice = dynamic_cast<ops::SliceBackward0*>(&node)) {
    const std::int64_t dim = wrap_dim(slice->dim, rank);
    return sliced(view, dim, slice_start(*slice), slice->step.expect_int(), shape);
  }
  if (const auto* select = dynamic_cast<ops::SelectBackward0*>(&node)) {
    const std::int64_t dim = wrap_dim(select->dim, rank);
    view.offset += wrap_dim(select->index.expect_int(), view.sizes[dim]) * view.strides[dim];
    view.sizes[dim] = 1;
    return view.reshaped(shape);
  }
  if (const auto split = split_dimension(node)) {
    const std::int64_t dim = wrap_dim(*split, rank);
    std::int64_t start = 0;
    for (std::uint32_t part = 0; part < edge.input_nr; ++part) {
      start += shape_of(Edge(edge.function, part))[dim];
    }
    return sliced(view, dim, start, 1, shape);
  }
  return std::nullopt;
}

}  // namespace

View View::whole(at::IntArrayRef shape) {
  return {Shape(shape), c10::contiguous_strides(shape)};
}

std::optional<View> View::reshaped(at::IntArrayRef shape) const {
  const Shape new_sizes(shape);
  const auto new_strides = at::detail::computeStride(sizes, strides, new_sizes);
  if (!new_strides) {
    return std::nullopt;
  }
  return View{new_sizes, *new_strides, offset};
}

View View::transposed(std::int64_t first, std::int64_t second) const {
  View result = *this;
  std::swap(result.sizes[first], result.sizes[second]);
  std::swap(result.strides[first], result.strides[second]);
  return result;
}

bool View::may_overlap(const View& other) const {
  return offset <= last_element(other) && other.offset <= last_element(*this);
}

at::Tensor View::of(const at::Tensor& base) const {
  return base.as_strided(sizes, strides, base.storage_offset() + offset);
}

at::Tensor View::of_each(const at::Tensor& bases) const {
  View each = *this;
  each.sizes.insert(each.sizes.begin(), bases.size(0));
  each.strides.insert(each.strides.begin(), bases.numel() / bases.size(0));
  return each.of(bases);
}

const std::unordered_set<std::string>& reshaping_nodes() {
  static const std::unordered_set<std::string> names{
      "AliasBackward0",     "CloneBackward0",     "ReshapeAliasBackward0", "ReshapeCopyBackward0",
      "SqueezeBackward0",   "SqueezeBackward1",   "SqueezeBackward2",      "SqueezeBackward3",
      "SqueezeBackward4",   "SqueezeBackward5",   "ToCopyBackward0",       "UnsafeViewBackward0",
      "UnsqueezeBackward0", "UnsqueezeBackward1", "ViewBackward0"};
  return names;
}

std::optional<Shape> dimension_order(const Node& node, std::int64_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  const auto swapped = [&](std::int64_t first, std::int64_t second) {
    if (rank > 1) {
      std::swap(order[wrap_dim(first, rank)], order[wrap_dim(second, rank)]);
    }
    return order;
  };
  if (typeid(node) == typeid(ops::TBackward0) || typeid(node) == typeid(ops::TBackward1)) {
    return swapped(0, 1);
  }
  if (const auto* transpose = dynamic_cast<const ops::TransposeBackward0*>(&node)) {
    return swapped(transpose->dim0, transpose->dim1);
  }
  if (const auto* transpose = dynamic_cast<const ops::TransposeBackward1*>(&node)) {
    return swapped(transpose->dim0, transpose->dim1);
  }
  if (const auto* permute = dynamic_cast<const ops::PermuteBackward0*>(&node)) {
    for (std::int64_t dim = 0; dim < rank; ++dim) {
      order[dim] = wrap_dim(permute->dims[dim], rank);
    }
    return order;
  }
  return std::nullopt;
}

std::optional<std::int64_t> split_dimension(const Node& node) {
  return dimension_of_any<ops::SplitBackward0, ops::SplitWithSizesBackward0,
                          ops::UnsafeSplitBackward0, ops::UnsafeSplitWithSizesBackward0>(node);
}

std::int64_t slice_start(const Node& node) {
  const auto& slice = dynamic_cast<const ops::SliceBackward0&>(node);
  const auto& sizes = slice.self_sym_sizes;
  const std::int64_t size = sizes[wrap_dim(slice.dim, std::ssize(sizes))].expect_int();
  const std::int64_t start = slice.start ? slice.start->expect_int() : 0;
  return std::clamp<std::int64_t>(wrap_dim(start, size), 0, size);
}

ViewOfEdge follow_views(const Edge& edge) {
  const Node& node = *edge.function;
  if (may_be_view(node) && node.next_edge(0).is_valid()) {
    const ViewOfEdge below = follow_views(node.next_edge(0));
    if (auto view = view_after(edge, below.view)) {
      return {below.base, std::move(*view)};
    }
  }
  return {edge, View::whole(shape_of(edge))};
}

}  // namespace shoal::clipping
