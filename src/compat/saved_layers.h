#pragma once

// What the nodes of products, convolutions, norms and lookups have saved. A reader gives nothing
// for another kind of node if its result is optional, and otherwise throws std::bad_cast. Results
// refer into the node.

#include <c10/util/SmallVector.h>

#include <cstdint>
#include <optional>

#include "src/compat/graph.h"

namespace torch::autograd {
class SavedVariable;
}

namespace shoal::compat {

// A tensor that a node holds for the backward pass. Nothing is unpacked before read().
class SavedTensor {
 public:
  SavedTensor(Node node, torch::autograd::SavedVariable& variable)
      : node_(node), variable_(&variable) {}

  // Detached, and undefined if none was saved. It stays readable afterwards, although checkpointing
  // gives each tensor out only once.
  at::Tensor read() const;

 private:
  Node node_;
  torch::autograd::SavedVariable* variable_;
};

// bias + scale * left @ right. A factor is saved only if the other one needs a gradient.
struct SavedProduct {
  SavedTensor left;
  SavedTensor right;
  at::Scalar scale = 1;
  bool dense = true;
};
// For mm, bmm and mv, and the form of each with a bias.
SavedProduct saved_product(Node node);

struct SavedConvolution {
  SavedTensor input;
  // In each, one value may stand for all dimensions.
  at::IntArrayRef stride;
  at::IntArrayRef padding;
  at::IntArrayRef dilation;
  std::int64_t groups;
  bool transposed;
};
SavedConvolution saved_convolution(Node node);

struct SavedLayerNorm {
  SavedTensor input;
  SavedTensor mean;
  SavedTensor inverse_deviation;
  // How many dimensions, at the end, are normalized.
  std::int64_t normalized_rank;
};
SavedLayerNorm saved_layer_norm(Node node);

struct SavedRmsNorm {
  SavedTensor input;
  SavedTensor inverse_rms;
  std::int64_t normalized_rank;
};
SavedRmsNorm saved_rms_norm(Node node);

struct SavedGroupNorm {
  SavedTensor input;
  SavedTensor mean;
  SavedTensor inverse_deviation;
  std::int64_t groups;
};
SavedGroupNorm saved_group_norm(Node node);

struct SavedBatchNorm {
  SavedTensor input;
  SavedTensor running_mean;
  SavedTensor running_variance;
  double epsilon;
  bool training;
};
// For LibTorch's own and cuDNN's.
SavedBatchNorm saved_batch_norm(Node node);

struct SavedEmbedding {
  SavedTensor indices;
  // The row that gets no gradient, or -1.
  std::int64_t padding;
  bool scales_by_frequency;
};
std::optional<SavedEmbedding> saved_embedding(Node node);

struct SavedIndexSelect {
  SavedTensor index;
  // May count from the end.
  std::int64_t dim;
};
std::optional<SavedIndexSelect> saved_index_select(Node node);

// For index(): one for each leading dimension of its input, undefined where all of it is taken.
c10::SmallVector<SavedTensor, 4> saved_indices(Node node);

}  // namespace shoal::compat
