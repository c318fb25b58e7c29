#include "src/clipping/backends/device.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "src/clipping/types.h"

namespace shoal::clipping {
namespace {

constexpr std::int64_t kValuesInLaunch = std::int64_t{1} << 24;
constexpr std::int64_t kValuesInChunk = std::int64_t{1} << 26;
// LibTorch's float32 norm drifts on long rows, so it only ever sees this many values.
constexpr std::int64_t kNormBlock = 256;
// A float32 inner product is summed in runs of this many terms, and those sums in double.
constexpr std::int64_t kFloatRun = 64;
// For summing the products of two matrices of inner products.
constexpr double kRoundingsInReduction = 16;

// [B, T, S], in double. `first` and `second` are [B, rows, runs * run].
at::Tensor sum_over_runs(const at::Tensor& first, const at::Tensor& second, std::int64_t run) {
  const auto by_run = [run](const at::Tensor& rows) {
    return rows.to(at::kFloat).unflatten(2, {-1, run}).transpose(1, 2).flatten(0, 1);
  };
  const at::Tensor left = by_run(first);
  const at::Tensor right = first.is_same(second) ? left : by_run(second);
  return at::bmm(left, right.mT()).unflatten(0, {first.size(0), -1}).sum(1, false, at::kDouble);
}

// Adds up part(first, second) over slices of the last dimension, whose length is step(what is
// left).
template <typename Step, typename Part>
at::Tensor sum_over_slices(const at::Tensor& first, const at::Tensor& second, const Step& step,
                           const Part& part) {
  const std::int64_t width = first.size(2);
  at::Tensor total;
  for (std::int64_t start = 0, length = 0; start < width; start += length) {
    length = step(width - start);
    const auto slice = [&](const at::Tensor& rows) {
      return length == width ? rows : rows.narrow(2, start, length);
    };
    const at::Tensor left = slice(first);
    const at::Tensor sum = part(left, first.is_same(second) ? left : slice(second));
    total = total.defined() ? total.add_(sum) : sum;
  }
  return total;
}

InnerProducts float_inner_products(const at::Tensor& first, const at::Tensor& second) {
  const std::int64_t values_in_run =
      first.size(0) * first.size(1) * std::max(second.size(1), kFloatRun);
  const std::int64_t most_runs = std::max<std::int64_t>(kValuesInLaunch / values_in_run, 1);
  const auto step = [&](std::int64_t left) {
    return left < kFloatRun ? left : std::min(left / kFloatRun, most_runs) * kFloatRun;
  };
  const auto part = [](const at::Tensor& left, const at::Tensor& right) {
    return sum_over_runs(left, right, std::min(left.size(2), kFloatRun));
  };
  return {sum_over_slices(first, second, step, part),
          static_cast<double>(std::min(first.size(2), kFloatRun)) * kFloatRounding};
}

}  // namespace

// The products themselves are exact. Tensor cores cut off where others round, which doubles what
// each addition may lose.
double coarse_error(std::int64_t width) {
  const std::int64_t additions = std::min(width, kCoarseRun) + width / kCoarseRun;
  return (static_cast<double>(additions) + kRoundingsInReduction) * 2 * kFloatRounding;
}

DeviceBackend::DeviceBackend(Products products)
    : Backend({.products = products, .values_in_launch = kValuesInLaunch}) {}

at::Tensor DeviceBackend::squared_row_norms(const at::Tensor& rows) const {
  const std::int64_t count = rows.size(0);
  const std::int64_t length = rows.numel() / count;
  const auto of_blocks = [&](const at::Tensor& values, std::int64_t block) {
    return at::linalg_vector_norm(
        light_reshape(values, {count, values.numel() / count / block, block}), 2, -1,
        /*keepdim=*/false, wide_type(rows));
  };
  const std::int64_t rest = length % kNormBlock;
  at::Tensor norms;
  if (rest == 0 || rest == length) {
    norms = of_blocks(rows, rest == 0 ? kNormBlock : rest);
  } else {
    const auto parts = rows.reshape({count, length}).split_with_sizes({length - rest, rest}, 1);
    norms = at::cat({of_blocks(parts[0], kNormBlock), of_blocks(parts[1], rest)}, 1);
  }
  return at::linalg_vector_norm(norms, 2, -1, /*keepdim=*/false, at::kDouble).square_();
}

InnerProducts DeviceBackend::inner_products(const at::Tensor& first,
                                            const at::Tensor& second) const {
  if (first.size(1) == 1 && first.is_same(second)) {
    return {squared_row_norms(first).view({-1, 1, 1}), kRowNormError};
  }
  if (first.scalar_type() == at::kDouble) {
    return {at::bmm(first, second.mT()), static_cast<double>(first.size(2)) * 0x1p-53};
  }
  return products().are_coarse_for(first.scalar_type()) ? coarse_inner_products(first, second)
                                                        : float_inner_products(first, second);
}

InnerProducts DeviceBackend::coarse_inner_products(const at::Tensor& first,
                                                   const at::Tensor& second) const {
  const auto step = [](std::int64_t left) { return std::min(left, kCoarseRun); };
  const auto part = [&](const at::Tensor& left, const at::Tensor& right) {
    return takes_as_it_is(left) ? at::bmm(left, light_transpose(right), at::kFloat)
                                : at::bmm(left.to(at::kFloat), right.to(at::kFloat).mT());
  };
  return {sum_over_slices(first, second, step, part), coarse_error(first.size(2))};
}

at::Tensor DeviceBackend::sums_of_products(const at::Tensor& first,
                                           const at::Tensor& second) const {
  const at::Tensor products = first * second;
  const auto norm = [](const at::Tensor& matrices, double order) {
    return at::linalg_vector_norm(matrices, order, at::IntArrayRef{1, 2}).to(at::kDouble);
  };
  return at::stack({products.sum(2).sum(1, /*keepdim=*/false, at::kDouble), norm(products, 1),
                    norm(first, HUGE_VAL) + norm(second, HUGE_VAL)});
}

at::Tensor DeviceBackend::scaled(const at::Tensor& operand, const at::Tensor& weights) const {
  const at::Tensor factors = per_example(weights, operand);
  if (!takes_as_it_is(operand)) {
    return products().operand((operand * factors).to(wide_type(operand)));
  }
  at::Tensor result = at::empty_like(operand);
  return at::mul_out(result, operand, factors);
}

void DeviceBackend::add_product(const at::Tensor& target, const at::Tensor& first,
                                const at::Tensor& second) const {
  const auto type = target.scalar_type();
  if (type == at::kFloat && takes_as_it_is(first) && takes_as_it_is(second)) {
    at::Tensor result = target;
    at::addmm_out(result, target, light_transpose(first), second, at::kFloat);
  } else if (first.scalar_type() == at::kDouble && type != at::kDouble) {
    target.add_(at::mm(first.t(), second));
  } else {
    target.addmm_(first.to(type).t(), second.to(type));
  }
}

at::Tensor DeviceBackend::weighted_sum(const at::Tensor& rows, const Weights& weights) const {
  if (takes_as_it_is(rows) && weights.values().scalar_type() == at::kFloat) {
    return at::mm(weights.in_bfloat16_parts(), rows, at::kFloat).sum(0);
  }
  // A float32 matrix product might round the rows, after their norms were taken.
  return (rows * per_example(weights.values(), rows)).sum(0);
}

// The product scales the tokens as it sums them, which saves a pass over the activations.
std::pair<at::Tensor, at::Tensor> DeviceBackend::layer_norm_gradients(
    const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& means,
    const at::Tensor& inverse_deviations, std::int64_t examples) const {
  const std::int64_t tokens = means.numel() / examples;
  const Shape shape{examples, tokens, gradient.numel() / means.numel()};
  const at::Tensor gradients = light_reshape(gradient, shape);
  const at::Tensor centred =
      (light_reshape(input, shape) - light_reshape(means, {examples, tokens, 1})).mul_(gradients);
  const auto type = products().gradient_type(centred);
  const at::Tensor factors = light_reshape(inverse_deviations, {examples, 1, tokens}).to(type);
  const at::Tensor scales = type == at::kBFloat16 ? at::bmm(factors, centred, at::kFloat)
                                                  : at::bmm(factors, centred.to(type));
  return {light_reshape(scales, {examples, shape[2]}),
          gradients.sum(1, /*keepdim=*/false, wide_type(gradient))};
}

// Seen as one image with the channels of all, the batch gives LibTorch's own kernel a scale and a
// shift for each image.
std::pair<at::Tensor, at::Tensor> DeviceBackend::group_norm_gradients(
    const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& means,
    const at::Tensor& inverse_deviations) const {
  const auto type = wide_type(gradient);
  const std::int64_t images = gradient.size(0);
  const std::int64_t channels = images * gradient.size(1);
  const auto as_one = [&](const at::Tensor& tensor) {
    return tensor.to(type).contiguous().view({1, channels, -1});
  };
  const auto [unused, scales, shifts] = at::native_group_norm_backward(
      as_one(gradient), as_one(input), means.to(type).reshape({1, -1}),
      inverse_deviations.to(type).reshape({1, -1}),
      at::ones({channels}, gradient.options().dtype(type)), 1, channels,
      gradient.numel() / channels, means.numel(), {false, true, true});
  return {scales.view({images, -1}), shifts.view({images, -1})};
}

// cuDNN may choose Winograd or FFT algorithms, whose error the norms do not allow for.
ExampleGradients DeviceBackend::convolution_gradients(const ConvolvedBatch& batch,
                                                      at::ScalarType type) const {
  const Convolution& convolution = batch.convolution;
  const std::int64_t places = convolution.place_count();
  const auto of_images = [&](std::int64_t first, std::int64_t count) {
    const auto by_group = [&](const at::Tensor& columns) {
      return columns.reshape({count * convolution.groups, -1, places});
    };
    return at::bmm(
               by_group(batch.responses.narrow(0, first, count).to(type)),
               by_group(convolution.patches(batch.images.narrow(0, first, count).to(type))).mT())
        .view({count, -1});
  };
  const Runs& runs = batch.runs;
  const std::int64_t values_each =
      std::max(places * convolution.groups * convolution.patch_size(), convolution.size());
  const std::int64_t each = runs.are_even() ? std::max<std::int64_t>(runs.length(0), 1) : 1;
  const std::int64_t step = std::max<std::int64_t>(kValuesInChunk / values_each / each, 1) * each;
  const Shape shape = with_examples(runs.examples(), convolution.weight);
  if (runs.rows() == runs.examples() && runs.are_even() && runs.rows() <= step) {
    return {of_images(0, runs.rows()).view(shape)};
  }
  const at::Tensor sums =
      batch.images.new_zeros(shape, runs.are_even() || type == at::kDouble ? type : at::kFloat)
          .flatten(1);
  const at::Tensor owners = runs.are_even() ? at::Tensor() : runs.owners_on(sums.device());
  for (std::int64_t first = 0; first < runs.rows(); first += step) {
    const std::int64_t count = std::min(step, runs.rows() - first);
    const at::Tensor gradients = of_images(first, count);
    if (owners.defined()) {
      sums.index_add_(0, owners.narrow(0, first, count), gradients.to(sums.scalar_type()));
    } else {
      at::Tensor target = sums.narrow(0, first / each, count / each);
      at::sum_out(target, gradients.unflatten(0, {-1, each}), 1);
    }
  }
  return {sums.view(shape).to(type)};
}

}  // namespace shoal::clipping
