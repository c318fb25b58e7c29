#include "src/clipping/graph/view.h"

#include <ATen/ATen.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <numeric>

#include "src/clipping/graph/operation.h"
#include "src/compat/strides.h"

namespace shoal::clipping {
namespace {

View sliced(View view, std::int64_t dim, std::int64_t start, std::int64_t step,
            const Shape& shape) {
  view.offset += start * view.strides[dim];
  view.strides[dim] *= step;
  view.sizes = shape;
  return view;
}

bool only_reshapes(Node node) {
  return node.is_builtin() && reshaping_nodes().contains(node.name());
}

bool may_be_view(Node node) {
  return only_reshapes(node) || dimension_order(node, 0) || compat::split_dim(node) ||
         compat::saved_slice(node) || compat::saved_select(node);
}

// The output that `edge` stands for, given the node's input as a view; nothing if it is no view.
std::optional<View> view_after(const Edge& edge, View view) {
  const Node node = edge.node;
  const Shape shape = edge.shape();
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
  if (const auto slice = compat::saved_slice(node)) {
    const std::int64_t dim = wrap_dim(slice->dim, rank);
    return sliced(view, dim, slice_start(*slice), slice->step, shape);
  }
  if (const auto select = compat::saved_select(node)) {
    const std::int64_t dim = wrap_dim(select->dim, rank);
    view.offset += wrap_dim(select->index, view.sizes[dim]) * view.strides[dim];
    view.sizes[dim] = 1;
    return view.reshaped(shape);
  }
  if (const auto split = compat::split_dim(node)) {
    const std::int64_t dim = wrap_dim(*split, rank);
    std::int64_t start = 0;
    for (std::uint32_t part = 0; part < edge.output; ++part) {
      start += node.output(part).shape()[dim];
    }
    return sliced(view, dim, start, 1, shape);
  }
  return std::nullopt;
}

}  // namespace

View View::whole(at::IntArrayRef shape) {
  return {Shape(shape), c10::contiguous_strides(shape)};
}

std::int64_t View::last() const {
  std::int64_t last = offset;
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    last += (sizes[dim] - 1) * strides[dim];
  }
  return last;
}

View View::by(const View& inner) const {
  View both = *this;
  both.sizes.append(inner.sizes.begin(), inner.sizes.end());
  both.strides.append(inner.strides.begin(), inner.strides.end());
  return both;
}

std::optional<View> View::reshaped(at::IntArrayRef shape) const {
  const Shape new_sizes(shape);
  const auto new_strides = compat::strides_as_view(sizes, strides, new_sizes);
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
  return offset <= other.last() && other.offset <= last();
}

at::Tensor View::of(const at::Tensor& base) const {
  return light_view(base, sizes, strides, offset);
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

std::optional<Shape> dimension_order(Node node, std::int64_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (const auto swapped = compat::transposed_dims(node)) {
    if (rank > 1) {
      std::swap(order[wrap_dim(swapped->first, rank)], order[wrap_dim(swapped->second, rank)]);
    }
    return order;
  }
  if (const auto dims = compat::permuted_dims(node)) {
    for (std::int64_t dim = 0; dim < rank; ++dim) {
      order[dim] = wrap_dim((*dims)[dim], rank);
    }
    return order;
  }
  return std::nullopt;
}

std::int64_t slice_start(const compat::SavedSlice& slice) {
  const std::int64_t size = slice.input_sizes[wrap_dim(slice.dim, std::ssize(slice.input_sizes))];
  return std::clamp<std::int64_t>(wrap_dim(slice.start, size), 0, size);
}

ViewOfEdge follow_views(const Edge& edge) {
  const Node node = edge.node;
  if (may_be_view(node) && node.input(0).node) {
    const ViewOfEdge below = follow_views(node.input(0));
    if (auto view = view_after(edge, below.view)) {
      return {below.base, std::move(*view)};
    }
  }
  return {edge, View::whole(edge.shape())};
}

}  // namespace shoal::clipping
