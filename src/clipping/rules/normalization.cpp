// Layer, RMS, group and batch norm. LibTorch runs instance norm as a batch norm in which each
// example has channels of its own. Each takes (input, scale, shift).

#include <ATen/ATen.h>

#include "src/clipping/backends/cpu/tensors.h"
#include "src/clipping/rules/rule.h"
#include "src/compat/nodes.h"

namespace shoal::clipping {
namespace {

template <typename Backward>
Layouts trailing_norm_layouts(const Operation& operation) {
  const std::int64_t dim = operation.axis().dim;
  const auto& normalized = operation.as<Backward>().normalized_shape;
  operation.refuse_if_mixing(dim >= operation.rank() - std::ssize(normalized));
  return {operation.along(0, dim)};
}

// One pass where LibTorch's operations take five.
Terms fused_layer_norm_gradients(const Operation& operation, const at::Tensor& gradient) {
  auto& node = operation.as<ops::NativeLayerNormBackward0>();
  const std::int64_t width = c10::multiply_integers(*operation.inputs[1]);
  const auto by_example = [&](const at::Tensor& tensor, std::int64_t columns) {
    return tensor.to(at::kFloat).contiguous().view({operation.examples, -1, columns});
  };
  const at::Tensor gradients = by_example(gradient, width);
  const at::Tensor inputs = by_example(operation.saved(node.input_), width);
  const at::Tensor means = by_example(operation.saved(node.result1_), 1);
  const at::Tensor inverse_deviations = by_example(operation.saved(node.result2_), 1);
  const at::Tensor scales = at::zeros({operation.examples, width}, at::kFloat);
  const at::Tensor shifts = at::zeros_like(scales);
  compat::in_parallel(operation.examples, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      add_layer_norm_gradients(rows_of(gradients, i), floats_of(inputs, i), floats_of(means, i),
                               floats_of(inverse_deviations, i), floats_of(scales, i),
                               floats_of(shifts, i));
    }
  });
  return {nullptr, dense_term(scales.unflatten(1, *operation.inputs[1])),
          dense_term(shifts.unflatten(1, *operation.inputs[1]))};
}

Terms layer_norm_gradients(const Operation& operation, const at::Tensor& gradient) {
  const bool examples_lead = operation.inner * operation.examples == gradient.numel();
  if (operation.needs(1) && examples_lead && gradient.is_cpu() &&
      gradient.scalar_type() == at::kFloat) {
    return fused_layer_norm_gradients(operation, gradient);
  }
  auto& node = operation.as<ops::NativeLayerNormBackward0>();
  Terms terms(3);
  if (operation.needs(1)) {
    const at::Tensor mean = operation.saved(node.result1_).to(wide_type(gradient));
    const at::Tensor scaled =
        (operation.saved(node.input_) - mean).mul_(operation.saved(node.result2_)).mul_(gradient);
    terms[1] = dense_term(operation.fold(scaled, *operation.inputs[1]));
  }
  if (operation.needs(2)) {
    terms[2] = dense_term(operation.fold(gradient, *operation.inputs[2]));
  }
  return terms;
}

Terms rms_norm_gradients(const Operation& operation, const at::Tensor& gradient) {
  auto& node = operation.as<ops::FusedRmsNormBackward0>();
  Shape statistics = operation.output;
  std::fill(statistics.end() - std::ssize(node.normalized_shape), statistics.end(), 1);
  const at::Tensor inverse_rms =
      operation.saved(node.result1_).to(wide_type(gradient)).reshape(statistics);
  const at::Tensor scaled = (operation.saved(node.input_) * inverse_rms).mul_(gradient);
  return {nullptr, dense_term(operation.fold(scaled, *operation.inputs[1]))};
}

Layouts group_norm_layouts(const Operation& operation) {
  operation.refuse_if_mixing(operation.axis().dim != 0);
  return {operation.along(0, 0)};
}

// Seen as one image with the channels of all, the batch gives LibTorch's own kernel a scale and a
// shift for each image.
Terms group_norm_gradients(const Operation& operation, const at::Tensor& gradient) {
  auto& node = operation.as<ops::NativeGroupNormBackward0>();
  const auto type = wide_type(gradient);
  const std::int64_t images = operation.output[0];
  const std::int64_t channels = images * operation.output[1];
  const auto as_one = [&](const at::Tensor& tensor) {
    return tensor.to(type).contiguous().view({1, channels, -1});
  };
  const auto statistic = [&](torch::autograd::SavedVariable& saved) {
    return operation.saved(saved).to(type).reshape({1, -1});
  };
  const auto [unused, scales, shifts] = at::native_group_norm_backward(
      as_one(gradient), as_one(operation.saved(node.input_)), statistic(node.result1_),
      statistic(node.result2_), at::ones({channels}, gradient.options().dtype(type)), 1, channels,
      gradient.numel() / channels, images * node.group, {false, true, true});
  const auto term = [&](const at::Tensor& of_images) {
    return dense_term(operation.by_example(of_images.view({images, -1}), 0).sum(1));
  };
  return {nullptr, term(scales), term(shifts)};
}

template <typename Backward>
Layouts batch_norm_layouts(const Operation& operation) {
  const std::int64_t dim = operation.axis().dim;
  if (dim == 1) {
    return {operation.along(0, 1), operation.along(1, 0), operation.along(2, 0)};
  }
  if (operation.as<Backward>().training) {
    throw MixesExamples(operation.node.name() + " uses the statistics of the batch");
  }
  return {operation.along(0, dim)};
}

double epsilon_of(const ops::NativeBatchNormBackward0& node) {
  return node.eps;
}
double epsilon_of(const ops::CudnnBatchNormBackward0& node) {
  return node.epsilon;
}

template <typename Backward>
Terms frozen_batch_norm_gradients(const Operation& operation, const at::Tensor& gradient) {
  auto& node = operation.as<Backward>();
  Terms terms(3);
  if (operation.needs(1)) {
    const auto type = wide_type(gradient);
    Shape by_channel(operation.rank() - 1, 1);
    by_channel[0] = -1;
    const at::Tensor mean = operation.saved(node.running_mean_).to(type).view(by_channel);
    const at::Tensor variance = operation.saved(node.running_var_).to(type);
    terms[1] = dense_term(
        operation.fold_to_channels((operation.saved(node.input_) - mean).mul_(gradient)) *
        (variance + epsilon_of(node)).rsqrt());
  }
  if (operation.needs(2)) {
    terms[2] = dense_term(operation.fold_to_channels(gradient));
  }
  return terms;
}

template <typename Backward>
Rule batch_norm_rule() {
  return {batch_norm_layouts<Backward>, frozen_batch_norm_gradients<Backward>};
}

}  // namespace

void add_normalization_rules(RuleTable& table) {
  table.add({"NativeLayerNormBackward0"},
            {trailing_norm_layouts<ops::NativeLayerNormBackward0>, layer_norm_gradients});
  table.add({"FusedRmsNormBackward0"},
            {trailing_norm_layouts<ops::FusedRmsNormBackward0>, rms_norm_gradients});
  table.add({"NativeGroupNormBackward0"}, {group_norm_layouts, group_norm_gradients});
  table.add({"NativeBatchNormBackward0"}, batch_norm_rule<ops::NativeBatchNormBackward0>());
  table.add({"CudnnBatchNormBackward0"}, batch_norm_rule<ops::CudnnBatchNormBackward0>());
}

}  // namespace shoal::clipping
