#pragma once

// What the nodes of views, and of operations that join or pad tensors, have saved. A reader gives
// nothing for another kind of node if its result is optional, and otherwise throws std::bad_cast.
// Results refer into the node. Dimensions and indices are as the caller gave them, so they may
// count from the end.

#include <cstdint>
#include <optional>
#include <vector>

#include "src/compat/graph.h"

namespace shoal::compat {

struct DimPair {
  std::int64_t first;
  std::int64_t second;
};
// For transpose() and t(). The tensor of t() may have fewer than two dimensions.
std::optional<DimPair> transposed_dims(Node node);
DimPair diagonal_dims(Node node);
// The input dimension of each output dimension.
std::optional<at::IntArrayRef> permuted_dims(Node node);
// For every form of split().
std::optional<std::int64_t> split_dim(Node node);
std::int64_t unbound_dim(Node node);
std::int64_t unfolded_dim(Node node);
std::int64_t stacked_dim(Node node);
std::int64_t concatenated_dim(Node node);
// Of all inputs, with a gradient or without.
std::vector<Shape> concatenated_shapes(Node node);
// For padding with a constant: the rows before and after, from the last dimension backwards.
at::IntArrayRef padding_widths(Node node);

struct SavedSlice {
  at::IntArrayRef input_sizes;
  std::int64_t dim;
  // May lie outside the input.
  std::int64_t start;
  std::int64_t step;
};
std::optional<SavedSlice> saved_slice(Node node);

struct SavedSelect {
  std::int64_t dim;
  std::int64_t index;
};
std::optional<SavedSelect> saved_select(Node node);

// Where a tensor lies in the memory of its base.
struct Geometry {
  at::IntArrayRef sizes;
  at::IntArrayRef strides;
  // From the start of the base.
  std::int64_t offset = 0;
};

struct SavedAsStrided {
  Geometry base;
  // The view's.
  at::IntArrayRef strides;
  std::int64_t offset;
};
SavedAsStrided saved_as_strided(Node node);

// An in-place operation on a view leaves a node for the whole base, with its own node inside.
struct SavedInPlace {
  // None if strides do not describe the view. The backward pass frees it.
  Node operation;
  Geometry base;
  Geometry view;
};
std::optional<SavedInPlace> saved_in_place(Node node);

}  // namespace shoal::compat
