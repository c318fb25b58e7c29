// Products, and operators that treat some dimensions as a batch and work on all the others.

#include <ATen/core/Reduction.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "src/independence/provenance/rule.h"

namespace shoal::provenance {
namespace {

// The arguments that have the batch's dimensions. Any other, such as a weight, serves all rows.
constexpr std::array<std::string_view, 23> kBatchedArguments{
    "self",    "input",       "src",          "A",    "query",     "key",
    "value",   "attn_mask",   "attn_bias",    "mask", "target",    "grid",
    "indices", "grad_output", "grad_out",     "out",  "logsumexp", "mean",
    "rstd",    "input_gates", "hidden_gates", "hx",   "cx"};

// For an operator that keeps `kept` leading dimensions.
Tags by_leading_dims(const Operands& operands, std::int64_t kept) {
  const std::int64_t rank = operands.output.dim();
  const c10::IValue& reduction = operands.argument("reduction");
  const bool is_gradient = operands.op.name.ends_with("_backward");
  // After its input's gradient, such an operator gives those of its weights.
  const bool is_shared_gradient =
      is_gradient && operands.output_number > 0 && !operands.find("key");
  if (kept < 0 || kept > rank || is_shared_gradient ||
      (!is_gradient && reduction.isInt() && reduction.toInt() != 0)) {
    return operands.everything();
  }
  Tags tags;
  for (const Input& input : operands.inputs) {
    // The gradient of a class loss is divided by it only for a mean.
    if (input.name == "total_weight" && reduction.toInt() != at::Reduction::Mean) {
      continue;
    }
    Tags rows = input.tags;
    // A mask of type 0 is [queries, keys], for all rows.
    const c10::IValue& mask_type = operands.argument("mask_type");
    const bool is_shared_mask = input.name == "mask" && mask_type.isInt() && mask_type.toInt() == 0;
    if (is_shared_mask ||
        std::ranges::find(kBatchedArguments, input.name) == kBatchedArguments.end()) {
      rows = rows.joined(operands.join);
    } else if (input.name.starts_with("attn_")) {
      rows = rows.with_rank(operands.find("query")->tags.rank());
    }
    // As with fewer heads of keys than of queries.
    for (std::int64_t dim = 0; dim < std::min(kept, rows.rank()); ++dim) {
      if (rows.varies_along(dim) && rows.sizes()[dim] != operands.output.size(dim)) {
        rows = rows.reduced({dim}, operands.join);
      }
    }
    tags = joined(tags, rows.reduced_from(kept, operands.join).leading_in(rank), operands.join);
  }
  return tags;
}

Rule keeping_first(std::int64_t count) {
  return {[count](const Operands& operands) { return by_leading_dims(operands, count); }};
}

// For an operator that works on the last `count` dimensions of its first input.
Rule on_last(std::int64_t count) {
  return {[count](const Operands& operands) {
    return by_leading_dims(operands, operands.first().tags.rank() - count);
  }};
}

Tags layer_normalized(const Operands& operands) {
  return by_leading_dims(operands,
                         operands.first().tags.rank() -
                             std::ssize(operands.argument("normalized_shape").toDimVector()));
}

// Without a batch, dimension 0 holds the classes.
Tags class_loss(const Operands& operands) {
  const bool is_batch = operands.find("self")->tags.rank() > 1;
  // Without a reduction, the total weight of a batch is zero.
  if (is_batch && operands.op.name == "nll_loss_forward" && operands.output.dim() == 0 &&
      operands.argument("reduction").toInt() == at::Reduction::None) {
    return {};
  }
  return by_leading_dims(operands, is_batch ? 1 : 0);
}

Tags batch_normalized(const Operands& operands) {
  const bool is_gradient = operands.op.name.ends_with("_backward");
  const c10::IValue& training = operands.argument(is_gradient ? "train" : "training");
  const bool uses_batch =
      training.isBool() ? training.toBool() : operands.op.name.ends_with("with_update");
  const std::int64_t rank = operands.first().tags.rank();
  Tags tags;
  for (const Input& input : operands.inputs) {
    // All but the input and its gradient have one value for each channel.
    const bool by_channel = input.tags.rank() == 1;
    tags = joined(tags, by_channel ? input.tags.unsqueezed(0).leading_in(rank) : input.tags,
                  operands.join);
  }
  const bool is_statistic = operands.output.dim() == 1;
  if (uses_batch || is_statistic) {
    tags = tags.reduced({0}, operands.join).reduced_from(2, operands.join);
  }
  return is_statistic ? tags.leading_in(2).squeezed({0}) : tags;
}

// Every row of the first input meets every row of the second.
Tags distances(const Operands& operands) {
  const Tags& rows = operands.first().tags;
  const Tags& columns = operands.inputs[1].tags;
  const std::int64_t last = columns.rank() - 1;
  return joined(rows.reduced({rows.rank() - 1}, operands.join),
                columns.reduced({last}, operands.join).squeezed({last}).unsqueezed(last - 1),
                operands.join);
}

// Each column of the right-hand sides is solved alone, or each row if the matrix is on the right.
Rule solving_for(std::string_view sides) {
  return {[sides](const Operands& operands) {
    const c10::IValue& left = operands.argument("left");
    const bool by_column = !left.isBool() || left.toBool();
    Tags tags;
    for (const Input& input : operands.inputs) {
      const std::int64_t last = input.tags.rank() - 1;
      const Shape dims =
          input.name == sides ? Shape{by_column ? last - 1 : last} : Shape{last - 1, last};
      tags = joined(tags, input.tags.reduced(dims, operands.join), operands.join);
    }
    return tags;
  }};
}

Tags one_hot(const Operands& operands) {
  // Without a number of classes, the largest label decides it. That is a size, which is tested.
  return operands.first().tags.leading_in(operands.output.dim());
}

// The scores are [time, batch, classes]. The targets are [batch, length], or end to end.
Tags connectionist_loss(const Operands& operands) {
  TORCH_CHECK(operands.output.dim() == 1 && operands.first().tags.rank() == 3);
  Tags tags = per_index(operands.first().tags, 1, operands.join);
  for (const Input& input : operands.inputs.subspan(1)) {
    // Where an example's targets start, end to end, depends on the lengths before it.
    const bool places_targets =
        input.name == "target_lengths" && operands.inputs[1].tags.rank() == 1;
    const bool by_example =
        !places_targets && input.tags.rank() == (input.name == "targets" ? 2 : 1);
    tags = joined(
        tags,
        by_example ? per_index(input.tags, 0, operands.join) : input.tags.joined(operands.join),
        operands.join);
  }
  return tags;
}

}  // namespace

Tags multiplied(const Operands& operands) {
  const std::size_t count = operands.inputs.size();
  const Tags& left = operands.inputs[count - 2].tags;
  const Tags& right = operands.inputs[count - 1].tags;
  const std::int64_t inner = left.rank() - 1;
  Tags tags = left.reduced({inner}, operands.join);
  tags = right.rank() == 1
             ? joined(tags.squeezed({inner}), right.joined(operands.join), operands.join)
             : joined(tags, right.reduced({inner - 1}, operands.join), operands.join);
  return count == 3 ? joined(tags, operands.first().tags, operands.join) : tags;
}

Tags per_index(const Tags& tags, std::int64_t dim, Join& join) {
  Shape others(tags.rank());
  std::iota(others.begin(), others.end(), 0);
  others.erase(others.begin() + dim);
  return tags.reduced(others, join).squeezed(others);
}

void add_layer_rules(RuleTable& table) {
  table.add({"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "_int_mm", "_addmm_activation"},
            {multiplied});
  table.add({"_cdist_forward", "_euclidean_dist"}, {distances});
  table.add({"linalg_solve_triangular"}, solving_for("B"));
  table.add({"cholesky_solve"}, solving_for("self"));
  table.add({"one_hot"}, {one_hot});
  table.add({"ctc_loss", "_cudnn_ctc_loss"}, {connectionist_loss});
  table.add({"native_layer_norm", "native_layer_norm_backward", "_fused_rms_norm"},
            {layer_normalized});
  table.add({"native_batch_norm", "native_batch_norm_backward", "cudnn_batch_norm",
             "_native_batch_norm_legit", "_native_batch_norm_legit_no_training",
             "_batch_norm_no_update", "_batch_norm_with_update"},
            {batch_normalized});
  table.add({"nll_loss_forward", "nll_loss_backward", "nll_loss2d_forward", "nll_loss2d_backward",
             "multi_margin_loss", "multilabel_margin_loss_forward"},
            {class_loss});
  // clang-format off
  table.add({
      "convolution", "_convolution", "convolution_backward", "native_group_norm",
      "native_group_norm_backward", "grid_sampler_2d", "grid_sampler_3d", "cudnn_grid_sampler",
      "channel_shuffle", "_thnn_fused_lstm_cell", "_thnn_fused_gru_cell", "_native_multi_head_attention", "_transformer_encoder_layer_fwd"},
      keeping_first(1));
  table.add({
      "_scaled_dot_product_flash_attention_for_cpu", "_scaled_dot_product_flash_attention",
      "_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention",
      "_scaled_dot_product_flash_attention_for_cpu_backward"},
      keeping_first(2));
  table.add({
      "multinomial", "_sample_dirichlet", "reflection_pad1d", "replication_pad1d",
      "upsample_linear1d", "upsample_nearest1d", "_upsample_nearest_exact1d", "max_pool1d",
      "reflection_pad1d_backward", "replication_pad1d_backward", "upsample_linear1d_backward",
      "upsample_nearest1d_backward"},
      on_last(1));
  table.add({
      "_adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "col2im", "fractional_max_pool2d",
      "max_pool2d", "max_pool2d_with_indices", "max_unpool2d", "reflection_pad2d",
      "replication_pad2d", "upsample_bicubic2d", "_upsample_bicubic2d_aa", "upsample_bilinear2d",
      "_upsample_bilinear2d_aa", "upsample_nearest2d", "_upsample_nearest_exact2d",
      "_adaptive_avg_pool2d_backward", "avg_pool2d_backward", "max_pool2d_with_indices_backward",
      "upsample_bilinear2d_backward", "upsample_nearest2d_backward", "adaptive_max_pool2d_backward",
      "reflection_pad2d_backward", "replication_pad2d_backward",
      "linalg_cholesky_ex", "linalg_inv_ex", "_linalg_det", "_linalg_eigh", "_linalg_svd",
      "_linalg_slogdet", "linalg_lu_factor_ex", "linalg_matrix_exp", "linalg_qr",
      "cholesky_inverse"},
      on_last(2));
  table.add({
      "_adaptive_avg_pool3d", "adaptive_max_pool3d", "avg_pool3d", "im2col",
      "max_pool3d_with_indices", "max_unpool3d", "pixel_shuffle", "pixel_unshuffle",
      "reflection_pad3d", "replication_pad3d", "upsample_nearest3d", "_upsample_nearest_exact3d",
      "upsample_trilinear3d", "_adaptive_avg_pool3d_backward",
      "avg_pool3d_backward", "max_pool3d_with_indices_backward", "reflection_pad3d_backward",
      "replication_pad3d_backward", "upsample_nearest3d_backward", "upsample_trilinear3d_backward"},
      on_last(3));
  // clang-format on
  table.add(
      {"affine_grid_generator"}, {[](const Operands& operands) {
        return per_index(operands.first().tags, 0, operands.join).leading_in(operands.output.dim());
      }});
}

}  // namespace shoal::provenance
