// Operations that pick rows by a tensor of indices: from a parameter, or from activations where
// the indices show that each example picks only rows of its own.

#include <ATen/ATen.h>

#include <algorithm>

#include "src/clipping/graph/view.h"
#include "src/clipping/rules/rule.h"
#include "src/compat/saved_layers.h"

namespace shoal::clipping {
namespace {

// One for each leading dimension of the input; undefined where all of it is taken.
Tensors picked_indices(const Operation& operation) {
  if (const auto select = compat::saved_index_select(operation.node)) {
    Tensors indices(wrap_dim(select->dim, operation.rank()));
    indices.push_back(select->index.read().reshape({-1}));
    return indices;
  }
  Tensors indices;
  for (const auto& saved : compat::saved_indices(operation.node)) {
    indices.push_back(saved.read());
    const at::Tensor& index = indices.back();
    if (index.defined() && index.scalar_type() != at::kLong && index.scalar_type() != at::kInt) {
      operation.refuse("picks rows by a mask");
    }
  }
  return indices;
}

// Whether `index`, broadcast to the output, picks for each example only rows that it would own
// along `source`. Dimension `dim` of `index` is the output's example dimension.
bool picks_own_rows(const Operation& operation, const at::Tensor& index, std::int64_t dim,
                    Axis source) {
  const std::int64_t size = (*operation.inputs[0])[source.dim];
  if (dim < 0 || index.size(dim) == 1 || source.run == 0 ||
      size % (source.run * operation.examples) != 0) {
    return false;
  }
  const at::Tensor owners =
      operation.by_example(index.remainder(size).floor_divide(source.run), dim)
          .reshape({operation.examples, -1})
          .remainder(operation.examples);
  return (owners == at::arange(operation.examples, owners.options()).unsqueeze(1))
      .all()
      .item<bool>();
}

Layouts picked_layout(const Operation& operation) {
  const Tensors indices = picked_indices(operation);
  const Shape& input = *operation.inputs[0];
  Shape picked;
  Shape sources;  // of each output dimension: its input dimension, or -1 if it comes from indices
  for (std::int64_t dim = 0; dim < std::ssize(input); ++dim) {
    (dim < std::ssize(indices) && indices[dim].defined() ? picked : sources).push_back(dim);
  }
  // As in NumPy, the indices' dimensions stay in place if they are adjacent, and lead otherwise.
  const bool adjacent = !picked.empty() && picked.back() - picked.front() + 1 == std::ssize(picked);
  const std::int64_t first = adjacent ? picked.front() : 0;
  const std::int64_t count = operation.rank() - std::ssize(sources);
  sources.insert(sources.begin() + first, count, -1);

  const Axis axis = operation.axis();
  if (sources[axis.dim] >= 0) {
    return {operation.along(0, sources[axis.dim])};
  }
  if (picked == Shape{0} && follow_views(operation.node.input(0)).base.node.leaf().defined()) {
    return {{Layout::shared}};
  }
  for (const std::int64_t dim : picked) {
    const std::int64_t index_dim = axis.dim - first - (count - indices[dim].dim());
    for (const std::int64_t run : {input[dim] / operation.examples, axis.run, std::int64_t{1}}) {
      const Axis source{.dim = dim, .run = run};
      if (picks_own_rows(operation, indices[dim], index_dim, source)) {
        return {operation.along(0, source)};
      }
    }
  }
  operation.refuse("picks rows that may belong to other examples");
}

Terms looked_up_gradients(const Operation& operation, const at::Tensor& indices,
                          const at::Tensor& gradient, std::int64_t padding) {
  const std::int64_t dim = operation.axis().dim;
  return {lookup_term(operation.by_example(indices, dim), operation.by_example(gradient, dim),
                      *operation.inputs[0], padding)};
}

Terms picked_gradients(const Operation& operation, const at::Tensor& gradient,
                       const Backend& /*backend*/) {
  const at::Tensor indices = picked_indices(operation)[0].to(gradient.device());
  return looked_up_gradients(operation, indices.remainder((*operation.inputs[0])[0]), gradient, -1);
}

Layouts embedding_layout(const Operation& operation) {
  operation.require_other_than(-1);
  if (compat::saved_embedding(operation.node).value().scales_by_frequency) {
    operation.refuse("scales its gradient by counts over the batch");
  }
  return {{Layout::shared}};
}

Terms embedding_gradients(const Operation& operation, const at::Tensor& gradient,
                          const Backend& /*backend*/) {
  const auto saved = compat::saved_embedding(operation.node).value();
  return looked_up_gradients(operation, saved.indices.read(), gradient, saved.padding);
}

}  // namespace

void add_indexing_rules(RuleTable& table) {
  table.add({"IndexBackward0", "IndexSelectBackward0"}, {picked_layout, picked_gradients});
  table.add({"EmbeddingBackward0"}, {embedding_layout, embedding_gradients});
}

}  // namespace shoal::clipping
