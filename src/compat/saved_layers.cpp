#include "src/compat/saved_layers.h"

#include <torch/csrc/autograd/saved_variable.h>

#include "src/compat/fleeting_memory.h"
#include "src/compat/generated_nodes.h"
#include "src/compat/light_views.h"
#include "src/compat/memory.h"

namespace shoal::compat {
namespace {

template <typename Backward>
SavedBatchNorm batch_norm_from(Node node, Backward& norm, double epsilon) {
  return {.input = {node, norm.input_},
          .running_mean = {node, norm.running_mean_},
          .running_variance = {node, norm.running_var_},
          .epsilon = epsilon,
          .training = norm.training};
}

template <typename Backward, typename... Others>
std::optional<SavedIndex> index_of_any(Node node) {
  if (auto* fields = fields_if<Backward>(node)) {
    return SavedIndex{.index = {node, fields->index_}, .dim = plain_int(fields->dim)};
  }
  if constexpr (sizeof...(Others) != 0) {
    return index_of_any<Others...>(node);
  }
  return std::nullopt;
}

std::vector<torch::autograd::SavedVariable>& index_variables(Node node) {
  if (auto* put = fields_if<ops::IndexPutBackward0>(node)) {
    return put->indices_;
  }
  if (auto* put = fields_if<ops::IndexPutImplBackward0>(node)) {
    return put->indices_;
  }
  return fields_of<ops::IndexBackward0>(node).indices_;
}

}  // namespace

at::Tensor SavedTensor::read() const {
  at::Tensor value = variable_->unpack(node_.backward().getptr());
  if (!value.defined()) {
    return value;
  }
  if (is_fleeting(value)) {
    value = value.detach().clone();
  }
  value = (is_plainly_strided(value) ? light_view(value, value.sizes(), value.strides())
                                     : value.detach())
              .resolve_neg();
  if (variable_->has_hooks()) {
    *variable_ = torch::autograd::SavedVariable(value, /*is_output=*/false);
  }
  return value;
}

SavedProduct saved_product(Node node) {
  if (auto* addmm = fields_if<ops::AddmmBackward0>(node)) {
    return {.left = {node, addmm->mat1_},
            .right = {node, addmm->mat2_},
            .scale = addmm->alpha,
            .left_is_sparse = addmm->mat1_layout != at::kStrided,
            .right_is_sparse = addmm->mat2_layout != at::kStrided};
  }
  if (auto* sparse = fields_if<ops::SparseAddmmBackward0>(node)) {
    return {.left = {node, sparse->mat1_},
            .right = {node, sparse->mat2_},
            .scale = sparse->alpha,
            .left_is_sparse = true,
            .right_is_sparse = sparse->mat2_layout != at::kStrided};
  }
  if (auto* mm = fields_if<ops::MmBackward0>(node)) {
    return {.left = {node, mm->self_},
            .right = {node, mm->mat2_},
            .left_is_sparse = mm->self_layout != at::kStrided,
            .right_is_sparse = mm->mat2_layout != at::kStrided};
  }
  if (auto* bmm = fields_if<ops::BmmBackward0>(node)) {
    return {.left = {node, bmm->self_}, .right = {node, bmm->mat2_}};
  }
  if (auto* baddbmm = fields_if<ops::BaddbmmBackward0>(node)) {
    return {.left = {node, baddbmm->batch1_},
            .right = {node, baddbmm->batch2_},
            .scale = baddbmm->alpha};
  }
  if (auto* mv = fields_if<ops::MvBackward0>(node)) {
    return {.left = {node, mv->self_}, .right = {node, mv->vec_}};
  }
  auto& addmv = fields_of<ops::AddmvBackward0>(node);
  return {.left = {node, addmv.mat_}, .right = {node, addmv.vec_}, .scale = addmv.alpha};
}

SavedGroupedProduct saved_grouped_product(Node node) {
  auto& product = fields_of<ops::GroupedMmBackward0>(node);
  return {.left = {node, product.self_},
          .ends = {node, product.offs_},
          .groups_rows = product.self_sym_sizes.size() == 2 && product.mat2_sym_sizes.size() == 3};
}

SavedConvolution saved_convolution(Node node) {
  auto& convolution = fields_of<ops::ConvolutionBackward0>(node);
  return {.input = {node, convolution.input_},
          .stride = plain_ints(convolution.stride),
          .padding = plain_ints(convolution.padding),
          .dilation = plain_ints(convolution.dilation),
          .groups = plain_int(convolution.groups),
          .transposed = convolution.transposed};
}

SavedLayerNorm saved_layer_norm(Node node) {
  auto& norm = fields_of<ops::NativeLayerNormBackward0>(node);
  return {.input = {node, norm.input_},
          .mean = {node, norm.result1_},
          .inverse_deviation = {node, norm.result2_},
          .normalized_rank = std::ssize(norm.normalized_shape)};
}

SavedRmsNorm saved_rms_norm(Node node) {
  auto& norm = fields_of<ops::FusedRmsNormBackward0>(node);
  return {.input = {node, norm.input_},
          .inverse_rms = {node, norm.result1_},
          .normalized_rank = std::ssize(norm.normalized_shape)};
}

SavedGroupNorm saved_group_norm(Node node) {
  auto& norm = fields_of<ops::NativeGroupNormBackward0>(node);
  return {.input = {node, norm.input_},
          .mean = {node, norm.result1_},
          .inverse_deviation = {node, norm.result2_}};
}

SavedBatchNorm saved_batch_norm(Node node) {
  if (auto* native = fields_if<ops::NativeBatchNormBackward0>(node)) {
    return batch_norm_from(node, *native, native->eps);
  }
  auto& cudnn = fields_of<ops::CudnnBatchNormBackward0>(node);
  return batch_norm_from(node, cudnn, cudnn.epsilon);
}

std::optional<SavedEmbedding> saved_embedding(Node node) {
  if (auto* embedding = fields_if<ops::EmbeddingBackward0>(node)) {
    return SavedEmbedding{.indices = {node, embedding->indices_},
                          .padding = plain_int(embedding->padding_idx),
                          .scales_by_frequency = embedding->scale_grad_by_freq};
  }
  return std::nullopt;
}

SavedEmbeddingBag saved_embedding_bag(Node node) {
  auto& bag = fields_of<ops::EmbeddingBagBackward0>(node);
  return {.indices = {node, bag.indices_},
          .offsets = {node, bag.offsets_},
          .entry_weights = {node, bag.per_sample_weights_},
          .maxima = {node, bag.result3_},
          .mode = static_cast<SavedEmbeddingBag::Mode>(bag.mode),
          .padding = plain_int(bag.padding_idx),
          .scales_by_frequency = bag.scale_grad_by_freq};
}

SavedPacking saved_packing(Node node) {
  auto& packing = fields_of<ops::PackPaddedSequenceBackward0>(node);
  return {.batch_sizes = {node, packing.result1_}, .batch_first = packing.batch_first};
}

std::optional<SavedIndex> saved_index(Node node) {
  return index_of_any<ops::IndexSelectBackward0, ops::GatherBackward0, ops::IndexAddBackward0,
                      ops::IndexCopyBackward0, ops::IndexReduceBackward0, ops::ScatterBackward0,
                      ops::ScatterAddBackward0, ops::ScatterReduceBackward0>(node);
}

c10::SmallVector<SavedTensor, 4> saved_indices(Node node) {
  c10::SmallVector<SavedTensor, 4> indices;
  for (auto& index : index_variables(node)) {
    indices.emplace_back(node, index);
  }
  return indices;
}

}  // namespace shoal::compat
