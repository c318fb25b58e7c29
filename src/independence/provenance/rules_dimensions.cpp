// Operators that work along the dimensions that their caller names, and ones that join or repeat.

#include <algorithm>

#include "src/independence/provenance/rule.h"

namespace shoal::provenance {
namespace {

// The output has the input's dimensions, or lacks those that were worked along.
Tags along_named_dims(const Operands& operands) {
  const Shape dims = operands.dims();
  Tags tags;
  for (const Input& input : operands.inputs) {
    TORCH_CHECK(input.tags.rank() == operands.first().tags.rank());
    tags = joined(tags, input.tags.reduced(dims, operands.join), operands.join);
  }
  return operands.output.dim() == tags.rank() ? tags : tags.squeezed(dims);
}

struct Piece {
  Tags tags;
  std::int64_t length;
};

Tags end_to_end(const std::vector<Piece>& pieces, std::int64_t dim, std::int64_t rank) {
  // Most often the pieces are features of the same examples.
  const Tags& first = pieces.front().tags;
  if (!first.varies_along(dim) && std::ranges::all_of(pieces, [&](const Piece& piece) {
        return piece.tags.sizes() == first.sizes() && piece.tags.values() == first.values();
      })) {
    return first;
  }
  Shape sizes(rank, 1);
  std::int64_t length = 0;
  for (const Piece& piece : pieces) {
    TORCH_CHECK(piece.tags.rank() == rank);
    std::ranges::transform(sizes, piece.tags.sizes(), sizes.begin(), std::ranges::max);
    length += piece.length;
  }
  sizes[dim] = length;
  Tags all = Tags().expanded(sizes);
  const Shape strides = all.strides();
  std::int64_t start = 0;
  for (const Piece& piece : pieces) {
    sizes[dim] = piece.length;
    for_each_offset(sizes, strides, piece.tags.strides(), [&](std::int64_t to, std::int64_t from) {
      all.values()[start * strides[dim] + to] = piece.tags.values()[from];
    });
    start += piece.length;
  }
  return all;
}

Tags concatenated(const Operands& operands) {
  const std::int64_t rank = operands.output.dim();
  const std::int64_t dim = wrapped(operands.argument("dim").toInt(), rank);
  std::vector<Piece> pieces;
  for (const Input& input : operands.inputs) {
    if (input.tensor.numel() != 0) {
      pieces.push_back({input.tags, input.tensor.size(dim)});
    }
  }
  return end_to_end(pieces, dim, rank);
}

Tags stacked(const Operands& operands) {
  const std::int64_t rank = operands.output.dim();
  const std::int64_t dim = wrapped(operands.argument("dim").toInt(), rank);
  std::vector<Piece> pieces;
  for (const Input& input : operands.inputs) {
    pieces.push_back({input.tags.unsqueezed(dim), 1});
  }
  return end_to_end(pieces, dim, rank);
}

Tags repeated(const Operands& operands) {
  const Shape repeats = operands.argument("repeats").toDimVector();
  Tags tags = operands.first().tags.with_rank(std::ssize(repeats));
  for (std::int64_t dim = 0; dim < tags.rank(); ++dim) {
    if (tags.varies_along(dim) && repeats[dim] > 1) {
      tags =
          end_to_end(std::vector(repeats[dim], Piece{tags, tags.sizes()[dim]}), dim, tags.rank());
    }
  }
  return tags;
}

// Padding takes its neighbours' tags, where those are all the same.
Tags padded(const Operands& operands) {
  const Shape pad = operands.argument("pad").toDimVector();
  Tags tags = operands.first().tags;
  for (std::int64_t pair = 0; 2 * pair < std::ssize(pad); ++pair) {
    const std::int64_t dim = tags.rank() - 1 - pair;
    const std::int64_t before = pad[2 * pair];
    const std::int64_t after = pad[2 * pair + 1];
    if (!tags.varies_along(dim)) {
      continue;
    }
    const Tags nothing = Tags().with_rank(tags.rank());
    tags = before < 0 || after < 0
               ? tags.reduced({dim}, operands.join)
               : end_to_end({{nothing, before}, {tags, tags.sizes()[dim]}, {nothing, after}}, dim,
                            tags.rank());
  }
  return tags;
}

// `self`, with `src` written over a slice of it.
Tags slice_scattered(const Operands& operands) {
  return joined(operands.first().tags,
                operands.inputs[1].tags.reduced(operands.dims(), operands.join), operands.join);
}

Tags select_scattered(const Operands& operands) {
  return joined(operands.first().tags, operands.inputs[1].tags.unsqueezed(operands.dims().front()),
                operands.join);
}

Tags select_gradient(const Operands& operands) {
  return operands.first().tags.unsqueezed(
      wrapped(operands.argument("dim").toInt(), operands.output.dim()));
}

// The last dimension becomes a diagonal of two new ones.
Tags put_on_diagonal(const Operands& operands) {
  const Tags& tags = operands.first().tags;
  const std::int64_t last = tags.rank() - 1;
  const std::int64_t first = wrapped(operands.argument("dim1").toInt(), operands.output.dim());
  const std::int64_t second = wrapped(operands.argument("dim2").toInt(), operands.output.dim());
  const Tags rows = tags.reduced({last}, operands.join).squeezed({last});
  return rows.unsqueezed(std::min(first, second)).unsqueezed(std::max(first, second));
}

}  // namespace

void add_dimension_rules(RuleTable& table) {
  // clang-format off
  table.add({
      "all", "amax", "amin", "aminmax", "any", "argmax", "argmin", "count_nonzero", "kthvalue",
      "linalg_vector_norm", "logsumexp", "mean", "median", "mode", "nanmedian",
      "nansum", "norm", "prod", "std", "std_mean", "sum", "var", "var_mean",
      "cummax", "cummin", "cumprod", "cumsum", "logcumsumexp", "flip", "roll", "topk",
      "glu", "_softmax", "_log_softmax", "_safe_softmax", "_fft_c2c", "_fft_c2r", "_fft_r2c",
      "linalg_cross", "rot90",
      "_softmax_backward_data", "_log_softmax_backward_data", "slice_backward", "glu_backward"},
      {along_named_dims});
  // clang-format on
  // Of two tensors, they are maximum and minimum.
  table.add({"max", "min"}, {.tags = along_named_dims, .only_if_primitive = true});
  table.add({"cat"}, {.tags = concatenated, .takes_sparse = true});
  table.add({"stack"}, {.tags = stacked, .takes_sparse = true});
  table.add({"diag_embed"}, {put_on_diagonal});
  table.add({"repeat"}, {repeated});
  table.add({"constant_pad_nd"}, {padded});
  table.add({"slice_scatter"}, {slice_scattered});
  table.add({"select_scatter"}, {select_scattered});
  table.add({"select_backward"}, {select_gradient});
}

}  // namespace shoal::provenance
