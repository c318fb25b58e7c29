#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "src/clipping/backends/runs.h"
#include "src/clipping/graph/owners.h"
#include "src/clipping/types.h"

namespace shoal::clipping {

// The graph cannot give exact per-example gradients. The message names the cause, and no size.
class Unsupported : public std::runtime_error {
 public:
  explicit Unsupported(const std::string& cause) : std::runtime_error(cause) {}
  // "<node> <what>"
  Unsupported(Node node, const std::string& what)
      : std::runtime_error(node.name() + " " + what), node_number_(node.number()) {}

  // That of the node at fault, if there is one.
  std::optional<std::uint64_t> node_number() const { return node_number_; }

 private:
  std::optional<std::uint64_t> node_number_;
};

// The operation mixes examples beyond doubt, and may not even run on one alone.
class MixesExamples : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

// Which losses can send a gradient to each element of a tensor.
struct Layout {
  enum Kind {
    owned,      // that of its owner alone
    shared,     // all of them; the operation's rule gives each example's gradient
    broadcast,  // all of them; the node returns a gradient in its output's shape, still unsummed
  };
  Kind kind = shared;
  // Of the elements, in row-major order.
  Owners owners;

  bool operator==(const Layout&) const = default;
};
using Layouts = std::vector<Layout>;

// An owned layout, seen from one dimension.
struct Axis {
  std::int64_t dim = 0;
  Owners rows;
};

// One output of a node, whose layout is known, and the node's inputs.
struct Operation {
  Node node;
  std::int64_t examples;
  Shape output;
  Owners owners;
  // Empty for an input that leads to no trainable parameter.
  std::vector<std::optional<Shape>> inputs;
  std::uint32_t output_number = 0;

  bool needs(std::size_t input) const { return input < inputs.size() && inputs[input]; }
  std::int64_t rank() const { return std::ssize(output); }
  // Whether an input is a parameter, or a view of one.
  bool is_parameter(std::size_t input) const;

  // Where the examples lie in the output. If it is all one example's, that is dimension 0.
  Axis axis() const;
  // The owner of each row of that dimension.
  Owners::List row_owners() const;
  // The layout of an input with the examples along `axis`.
  Layout along(std::size_t input, const Axis& axis) const;
  // The same, with these owners for the rows of `dim`.
  Layout with_rows(std::size_t input, std::int64_t dim, Owners::List rows) const;
  // The same, where the output's row r is the input's row source(r), or none if that is outside it.
  Layout picked(std::size_t input, std::int64_t dim,
                c10::function_ref<std::int64_t(std::int64_t)> source) const;
  // The layout of an input whose dimension `dim` is, row for row, the output's example dimension.
  Layout along(std::size_t input, std::int64_t dim) const;
  // The same for every input.
  Layouts all_along(std::int64_t dim) const;
  // For an output that is all one example's: so is every input, whatever the operation does.
  Layouts all_of_sole_owner() const;
  // The layout of an input that is broadcast to the output's shape.
  Layout broadcast(std::size_t input) const;

  // Throws Unsupported: "<node> <what>".
  [[noreturn]] void refuse(const std::string& what) const;
  void refuse_if_mixing(bool acts_along_examples) const;
  // Refuses if `dim`, which may count from the end, is the example dimension.
  void require_other_than(std::int64_t dim) const;

  // Whether every example has as many rows as the others, in a regular order.
  bool is_even() const { return axis().rows.is_even(); }
  // If so, [B, ...]: `tensor` with only each example's own rows left in dimension `dim`.
  at::Tensor by_example(const at::Tensor& tensor, std::int64_t dim) const;
  // In any case, this sorts tensors with the output's rows in their first dimension.
  RowSorter sorter(at::Device device) const { return {row_owners(), examples, device}; }
  // [B, ...]: the sum of each example's rows, which lie in the first dimension. Where they are not
  // even, each may stand for several of the output's `together`.
  at::Tensor sum_by_example(const at::Tensor& rows, std::int64_t together = 1) const;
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
