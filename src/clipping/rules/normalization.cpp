// Layer, RMS, group and batch norm. LibTorch runs instance norm as a batch norm in which each
// example has channels of its own. Each takes (input, scale, shift).

#include <ATen/ATen.h>

#include "src/clipping/rules/rule.h"
#include "src/compat/saved_layers.h"

namespace shoal::clipping {
namespace {

template <auto read_saved>
Layouts trailing_norm_layouts(const Operation& operation) {
  const std::int64_t dim = operation.axis().dim;
  operation.refuse_if_mixing(dim >= operation.rank() - read_saved(operation.node).normalized_rank);
  return {operation.along(0, dim)};
}

Terms layer_norm_gradients(const Operation& operation, const at::Tensor& gradient,
                           const Backend& backend) {
  const auto saved = compat::saved_layer_norm(operation.node);
  Terms terms(3);
  if (operation.needs(1)) {
    const Shape& shape = *operation.inputs[1];
    const at::Tensor input = saved.input.read();
    const at::Tensor mean = saved.mean.read();
    const at::Tensor inverse_deviation = saved.inverse_deviation.read();
    if (const Axis axis = operation.axis(); axis.dim == 0) {
      const bool in_one_run = axis.rows.is_even() && axis.rows.period() == operation.output[0];
      const auto [scales, shifts] =
          backend.layer_norm_gradients(gradient, input, mean, inverse_deviation,
                                       in_one_run ? operation.examples : operation.output[0]);
      const auto term = [&](const at::Tensor& sums) {
        return dense_term((in_one_run ? sums : operation.sum_by_example(sums)).unflatten(1, shape));
      };
      return {nullptr, term(scales), term(shifts)};
    }
    const at::Tensor scaled = (input - mean).mul_(inverse_deviation).mul_(gradient);
    terms[1] = dense_term(operation.fold(scaled, shape));
  }
  if (operation.needs(2)) {
    terms[2] = dense_term(operation.fold(gradient, *operation.inputs[2]));
  }
  return terms;
}

Terms rms_norm_gradients(const Operation& operation, const at::Tensor& gradient,
                         const Backend& /*backend*/) {
  const auto saved = compat::saved_rms_norm(operation.node);
  Shape statistics = operation.output;
  std::fill(statistics.end() - saved.normalized_rank, statistics.end(), 1);
  const at::Tensor inverse_rms =
      saved.inverse_rms.read().to(wide_type(gradient)).reshape(statistics);
  const at::Tensor scaled = (saved.input.read() * inverse_rms).mul_(gradient);
  return {nullptr, dense_term(operation.fold(scaled, *operation.inputs[1]))};
}

Layouts group_norm_layouts(const Operation& operation) {
  operation.refuse_if_mixing(operation.axis().dim != 0);
  return {operation.along(0, 0)};
}

Terms group_norm_gradients(const Operation& operation, const at::Tensor& gradient,
                           const Backend& backend) {
  const auto saved = compat::saved_group_norm(operation.node);
  const auto [scales, shifts] = backend.group_norm_gradients(
      gradient, saved.input.read(), saved.mean.read(), saved.inverse_deviation.read());
  return {nullptr, dense_term(operation.sum_by_example(scales)),
          dense_term(operation.sum_by_example(shifts))};
}

Layouts batch_norm_layouts(const Operation& operation) {
  const std::int64_t dim = operation.axis().dim;
  if (dim == 1) {
    return {operation.along(0, 1), operation.along(1, 0), operation.along(2, 0)};
  }
  if (compat::saved_batch_norm(operation.node).training) {
    throw MixesExamples(operation.node.name() + " uses the statistics of the batch");
  }
  return {operation.along(0, dim)};
}

Terms frozen_batch_norm_gradients(const Operation& operation, const at::Tensor& gradient,
                                  const Backend& /*backend*/) {
  const auto saved = compat::saved_batch_norm(operation.node);
  Terms terms(3);
  if (operation.needs(1)) {
    const auto type = wide_type(gradient);
    Shape by_channel(operation.rank() - 1, 1);
    by_channel[0] = -1;
    const at::Tensor mean = saved.running_mean.read().to(type).view(by_channel);
    const at::Tensor variance = saved.running_variance.read().to(type);
    terms[1] = dense_term(operation.fold_to_channels((saved.input.read() - mean).mul_(gradient)) *
                          (variance + saved.epsilon).rsqrt());
  }
  if (operation.needs(2)) {
    terms[2] = dense_term(operation.fold_to_channels(gradient));
  }
  return terms;
}

}  // namespace

void add_normalization_rules(RuleTable& table) {
  table.add({"NativeLayerNormBackward0"},
            {trailing_norm_layouts<compat::saved_layer_norm>, layer_norm_gradients});
  table.add({"FusedRmsNormBackward0"},
            {trailing_norm_layouts<compat::saved_rms_norm>, rms_norm_gradients});
  table.add({"NativeGroupNormBackward0"}, {group_norm_layouts, group_norm_gradients});
  table.add({"NativeBatchNormBackward0", "CudnnBatchNormBackward0"},
            {batch_norm_layouts, frozen_batch_norm_gradients});
}

}  // namespace shoal::clipping
