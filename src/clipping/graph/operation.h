#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "src/clipping/types.h"

namespace shoal::clipping {

// The graph cannot give exact per-example gradients. The message names the cause, and no size.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The operation mixes examples beyond doubt, and may not even run on one alone.
class MixesExamples : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

// Which losses can send a gradient to each element of a tensor.
struct Layout {
  enum Kind {
    owned,      // that of example (row-major index / inner) mod B alone
    shared,     // all of them; the operation's rule gives each example's gradient
    broadcast,  // all of them; the node returns a gradient in its output's shape, still unsummed
  };
  Kind kind = shared;
  std::int64_t inner = 0;

  bool operator==(const Layout&) const = default;
};
using Layouts = std::vector<Layout>;

// An owned layout, seen from one dimension: row r of `dim` belongs to example (r / run) mod B.
struct Axis {
  std::int64_t dim = 0;
  std::int64_t run = 1;
};

// One output of a node, whose layout is known, and the node's inputs.
struct Operation {
  Node node;
  std::int64_t examples;
  Shape output;
  std::int64_t inner;
  // Empty for an input that leads to no trainable parameter.
  std::vector<std::optional<Shape>> inputs;

  bool needs(std::size_t input) const { return input < inputs.size() && inputs[input]; }
  std::int64_t rank() const { return std::ssize(output); }

  // Where the examples lie in the output.
  Axis axis() const;
  // The rows of axis().dim after which the owners repeat.
  std::int64_t period() const { return axis().run * examples; }
  // The layout of an input with the examples along `axis`.
  Layout along(std::size_t input, Axis axis) const;
  // The layout of an input whose dimension `dim` is, row for row, the output's example dimension.
  Layout along(std::size_t input, std::int64_t dim) const;
  // The same for every input.
  Layouts all_along(std::int64_t dim) const;
  // The layout of an input that is broadcast to the output's shape.
  Layout broadcast(std::size_t input) const;

  // Throws Unsupported: "<node> <what>".
  [[noreturn]] void refuse(const std::string& what) const;
  void refuse_if_mixing(bool acts_along_examples) const;
  // Refuses if `dim`, which may count from the end, is the example dimension.
  void require_other_than(std::int64_t dim) const;

  // [B, ...]: `tensor` with only each example's own rows left in dimension `dim`.
  at::Tensor by_example(const at::Tensor& tensor, std::int64_t dim) const;
  // [B, *shape]: each example's part of `gradient`, which has the output's shape, summed as
  // autograd sums the gradient of a tensor of `shape` that was broadcast or repeated.
  at::Tensor fold(const at::Tensor& gradient, at::IntArrayRef shape) const;
  // [B, channels]: the same, for one value in each channel, which is dimension 1.
  at::Tensor fold_to_channels(const at::Tensor& gradient) const;
};

inline std::int64_t wrap_dim(std::int64_t dim, std::int64_t rank) {
  return dim < 0 ? dim + rank : dim;
}

}  // namespace shoal::clipping
