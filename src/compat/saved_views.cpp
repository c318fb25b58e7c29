#include "src/compat/saved_views.h"

#include <torch/csrc/autograd/functions/tensor.h>

#include "src/compat/generated_nodes.h"

namespace shoal::compat {
namespace {

template <typename Backward, typename... Others>
std::optional<std::int64_t> dim_of_any(Node node) {
  if (const auto* fields = fields_if<Backward>(node)) {
    return plain_int(fields->dim);
  }
  if constexpr (sizeof...(Others) != 0) {
    return dim_of_any<Others...>(node);
  }
  return std::nullopt;
}

template <typename Backward>
SavedAsStrided as_strided_from(const Backward& view) {
  const at::TensorGeometry& base = view.self_geometry;
  return {
      .base = {base.sizes(), base.strides()},
      .strides = plain_ints(view.stride),
      .offset = view.storage_offset ? plain_int(*view.storage_offset) - base.storage_offset() : 0};
}

}  // namespace

std::optional<DimPair> transposed_dims(Node node) {
  if (fields_if<ops::TBackward0>(node) != nullptr || fields_if<ops::TBackward1>(node) != nullptr) {
    return DimPair{0, 1};
  }
  if (const auto* transpose = fields_if<ops::TransposeBackward0>(node)) {
    return DimPair{plain_int(transpose->dim0), plain_int(transpose->dim1)};
  }
  if (const auto* transpose = fields_if<ops::TransposeBackward1>(node)) {
    return DimPair{plain_int(transpose->dim0), plain_int(transpose->dim1)};
  }
  return std::nullopt;
}

DimPair diagonal_dims(Node node) {
  const auto& diagonal = fields_of<ops::DiagonalBackward0>(node);
  return {plain_int(diagonal.dim1), plain_int(diagonal.dim2)};
}

std::optional<at::IntArrayRef> permuted_dims(Node node) {
  if (const auto* permute = fields_if<ops::PermuteBackward0>(node)) {
    return plain_ints(permute->dims);
  }
  return std::nullopt;
}

std::optional<std::int64_t> split_dim(Node node) {
  return dim_of_any<ops::SplitBackward0, ops::SplitWithSizesBackward0, ops::UnsafeSplitBackward0,
                    ops::UnsafeSplitWithSizesBackward0>(node);
}

std::int64_t unbound_dim(Node node) {
  return plain_int(fields_of<ops::UnbindBackward0>(node).dim);
}

std::int64_t unfolded_dim(Node node) {
  return plain_int(fields_of<ops::UnfoldBackward0>(node).dimension);
}

std::int64_t stacked_dim(Node node) {
  return plain_int(fields_of<ops::StackBackward0>(node).dim);
}

std::int64_t concatenated_dim(Node node) {
  return plain_int(fields_of<ops::CatBackward0>(node).dim);
}

std::vector<Shape> concatenated_shapes(Node node) {
  const auto& inputs = fields_of<ops::CatBackward0>(node).tensors_args_sizes_symint;
  std::vector<Shape> shapes;
  shapes.reserve(inputs.size());
  for (const auto& sizes : inputs) {
    shapes.emplace_back(plain_ints(sizes));
  }
  return shapes;
}

at::IntArrayRef padding_widths(Node node) {
  return plain_ints(fields_of<ops::ConstantPadNdBackward0>(node).pad);
}

std::optional<SavedSlice> saved_slice(Node node) {
  if (const auto* slice = fields_if<ops::SliceBackward0>(node)) {
    return SavedSlice{.input_sizes = plain_ints(slice->self_sym_sizes),
                      .dim = plain_int(slice->dim),
                      .start = slice->start ? plain_int(*slice->start) : 0,
                      .step = plain_int(slice->step)};
  }
  return std::nullopt;
}

std::optional<SavedSelect> saved_select(Node node) {
  if (const auto* select = fields_if<ops::SelectBackward0>(node)) {
    return SavedSelect{.dim = plain_int(select->dim), .index = plain_int(select->index)};
  }
  return std::nullopt;
}

SavedAsStrided saved_as_strided(Node node) {
  if (const auto* view = fields_if<ops::AsStridedBackward0>(node)) {
    return as_strided_from(*view);
  }
  return as_strided_from(fields_of<ops::AsStridedBackward1>(node));
}

std::optional<SavedInPlace> saved_in_place(Node node) {
  const auto* copy = dynamic_cast<const torch::autograd::CopySlices*>(&node.backward());
  if (copy == nullptr) {
    return std::nullopt;
  }
  if (copy->view_fn || !copy->fn) {
    return SavedInPlace{};
  }
  return SavedInPlace{.operation = Node(copy->fn.get()),
                      .base = {copy->base.sizes(), copy->base.strides()},
                      .view = {copy->view.sizes(), copy->view.strides(),
                               copy->view.storage_offset() - copy->base.storage_offset()}};
}

}  // namespace shoal::compat
