#pragma once

#include <c10/util/accumulate.h>

#include <optional>
#include <string>
#include <unordered_set>

#include "src/clipping/types.h"
#include "src/compat/saved_views.h"

namespace shoal::clipping {

// A part of a row-major tensor, its base, in which no element appears twice.
struct View {
  Shape sizes;
  Shape strides;
  std::int64_t offset = 0;

  static View whole(at::IntArrayRef shape);
  bool operator==(const View&) const = default;

  std::int64_t count() const { return c10::multiply_integers(sizes); }
  // Where the last element lies.
  std::int64_t last() const;
  // With the dimensions of `inner` after its own.
  View by(const View& inner) const;
  std::optional<View> reshaped(at::IntArrayRef shape) const;
  View transposed(std::int64_t first, std::int64_t second) const;
  // False only if the two surely have no element in common.
  bool may_overlap(const View& other) const;

  // This part of `base`, which is contiguous.
  at::Tensor of(const at::Tensor& base) const;
  // This part of each of `bases`, a contiguous [count, ...].
  at::Tensor of_each(const at::Tensor& bases) const;
};

struct ViewOfEdge {
  Edge base;
  View view;
};

// Follows views and casts down from `edge`, as far as they go.
ViewOfEdge follow_views(const Edge& edge);

// The names of the nodes that keep every element, and their row-major order.
const std::unordered_set<std::string>& reshaping_nodes();
// For a transposition or permutation: the input dimension of each output dimension.
std::optional<Shape> dimension_order(Node node, std::int64_t rank);
// The first row that the slice took.
std::int64_t slice_start(const compat::SavedSlice& slice);

}  // namespace shoal::clipping
