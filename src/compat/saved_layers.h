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
  // gives each tensor out only once, and FSDP frees a parameter that it has gathered.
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
  bool left_is_sparse = false;
  bool right_is_sparse = false;
};
// For mm, bmm and mv, the form of each with a bias, and torch.sparse.mm.
SavedProduct saved_product(Node node);

// Each group of the rows of `left` times a matrix of its own.
struct SavedGroupedProduct {
  SavedTensor left;
  // Where each group ends.
  SavedTensor ends;
  bool groups_rows;
};
SavedGroupedProduct saved_grouped_product(Node node);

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

struct SavedEmbeddingBag {
  enum Mode { sum, mean, max };

  SavedTensor indices;
  SavedTensor offsets;
  SavedTensor entry_weights;
  // [bags, width]: for `max`, the row that each value came from.
  SavedTensor maxima;
  Mode mode;
  std::int64_t padding;
  bool scales_by_frequency;
};
SavedEmbeddingBag saved_embedding_bag(Node node);

// The number of sequences at each time.
struct SavedPacking {
  SavedTensor batch_sizes;
  bool batch_first;
};
SavedPacking saved_packing(Node node);

struct SavedIndex {
  SavedTensor index;
  // May count from the end.
  std::int64_t dim;
};
// For index_select, gather, and each kind of index_add and scatter.
std::optional<SavedIndex> saved_index(Node node);

// For index() and index_put(): in the order of the dimensions, undefined where all of one is taken.
c10::SmallVector<SavedTensor, 4> saved_indices(Node node);

}  // namespace shoal::compat
