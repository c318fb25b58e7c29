#include "src/clipping/backends/cpu/backend.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>

#include "src/clipping/backends/cpu/bfloat16_products.h"
#include "src/clipping/backends/cpu/convolutions.h"
#include "src/clipping/backends/cpu/float_products.h"
#include "src/clipping/backends/cpu/large_product.h"
#include "src/compat/parallel.h"

namespace shoal::clipping {
namespace {

// Less than this is not worth a second thread.
constexpr std::int64_t kValuesForOneThread = 65536;

FloatRows rows_of(const at::Tensor& matrices, std::int64_t index) {
  return {values_at(matrices, index), matrices.size(1), matrices.size(2), matrices.stride(1)};
}

bool are_floats(const auto&... tensors) {
  return ((tensors.scalar_type() == at::kFloat) && ...);
}

at::Tensor with_contiguous_rows(const at::Tensor& tensor) {
  return tensor.stride(-1) == 1 ? tensor : tensor.contiguous();
}

bool has_contiguous_examples(const at::Tensor& tensor) {
  return light_view(tensor, tensor.sizes().slice(1), tensor.strides().slice(1)).is_contiguous();
}

// Calls visit(i) for each index of the first dimension.
template <typename Visit>
void for_each_example(const at::Tensor& tensor, const Visit& visit) {
  const std::int64_t grain = kValuesForOneThread * tensor.size(0) / tensor.numel() + 1;
  compat::in_parallel(tensor.size(0), grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      visit(i);
    }
  });
}

at::Tensor grams_by_kernel(const at::Tensor& rows) {
  const at::Tensor grams = at::empty({rows.size(0), rows.size(1), rows.size(1)}, at::kDouble);
  for_each_example(rows,
                   [&](auto i) { write_gram(rows_of(rows, i), values_at<double>(grams, i)); });
  return grams;
}

// The kernel takes whole examples, so it needs enough of them to keep most threads busy.
bool suits_gram_kernel(const at::Tensor& rows) {
  return kernels_beat_blas() &&
         (2 * rows.size(0) > at::get_num_threads() || at::in_parallel_region());
}

// One example's two matrices never leave the cache. The rest is as for float_products_of_runs().
SumsOfProducts gram_sums_by_kernel(
    const at::Tensor& first, const at::Tensor& second, const Runs& runs,
    const std::function<float*(const at::Tensor&, std::int64_t)>& start_of) {
  const std::array factors{with_contiguous_rows(first), with_contiguous_rows(second)};
  const at::Tensor sums = at::empty({3, runs.examples()}, at::kDouble);
  for_runs_in_parallel(runs, [&](std::int64_t begin, std::int64_t end) {
    std::array<std::vector<double>, 2> grams;
    for (std::int64_t example = begin; example < end; ++example) {
      const std::int64_t count = runs.length(example);
      for (const int which : {0, 1}) {
        const at::Tensor& rows = factors[which];
        grams[which].resize(count * count);
        write_gram({start_of(rows, example), count, rows.size(-1), rows.stride(-2)},
                   grams[which].data());
      }
      write_totals(sums_of_products(grams[0].data(), grams[1].data(), count * count), sums,
                   example);
    }
  });
  return {sums, 2 * kGramRoundings * kFloatRounding};
}

}  // namespace

CpuBackend::CpuBackend(bool takes_bfloat16)
    : Backend({.products = {.take_bfloat16 = takes_bfloat16},
               .is_host = true,
               .convolves = kernels_beat_blas()}) {}

at::Tensor CpuBackend::squared_row_norms(const at::Tensor& rows) const {
  const std::int64_t width = rows.numel() / rows.size(0);
  const at::Tensor flat = light_reshape(rows, {rows.size(0), width});
  // The kernel gives a row to one thread, where LibTorch divides it.
  if (flat.scalar_type() != at::kFloat || flat.stride(1) != 1 || width == 0 ||
      (width > kValuesForOneThread && flat.size(0) < at::get_num_threads())) {
    return portable_.squared_row_norms(flat);
  }
  const at::Tensor squares = at::empty({flat.size(0)}, at::kDouble);
  compat::in_parallel(flat.size(0), kValuesForOneThread / width + 1, [&](auto begin, auto end) {
    write_squared_norms({values_at(flat, begin), end - begin, width, flat.stride(0)},
                        values_at<double>(squares, begin));
  });
  return squares;
}

InnerProducts CpuBackend::inner_products(const at::Tensor& first, const at::Tensor& second) const {
  const bool is_gram = first.is_same(second);
  if (is_gram && first.size(1) == 1) {
    return {squared_row_norms(first).view({-1, 1, 1}), kRowNormError};
  }
  if (suits_tiles(first)) {
    const at::Tensor left = with_contiguous_rows(first);
    return {bfloat16_inner_products(left, is_gram ? left : with_contiguous_rows(second)),
            coarse_error(first.size(2))};
  }
  if (is_gram && first.scalar_type() != at::kDouble && suits_gram_kernel(first)) {
    return {grams_by_kernel(with_contiguous_rows(first.to(at::kFloat))),
            kGramRoundings * kFloatRounding};
  }
  return portable_.inner_products(first, second);
}

at::Tensor CpuBackend::sums_of_products(const at::Tensor& first, const at::Tensor& second) const {
  const bool are_doubles = first.scalar_type() == at::kDouble && second.dtype() == first.dtype();
  if (!(are_doubles || are_floats(first, second)) || !has_contiguous_examples(first) ||
      !has_contiguous_examples(second)) {
    return portable_.sums_of_products(first, second);
  }
  const std::int64_t count = first.numel() / first.size(0);
  const at::Tensor result = at::empty({3, first.size(0)}, at::kDouble);
  for_each_example(first, [&](std::int64_t i) {
    write_totals(are_doubles
                     ? clipping::sums_of_products(values_at<double>(first, i),
                                                  values_at<double>(second, i), count)
                     : clipping::sums_of_products(values_at(first, i), values_at(second, i), count),
                 result, i);
  });
  return result;
}

std::optional<SumsOfProducts> CpuBackend::gram_sums(const at::Tensor& first,
                                                    const at::Tensor& second) const {
  if (!are_floats(first, second) || first.size(1) <= 1 || !suits_gram_kernel(first)) {
    return std::nullopt;
  }
  return gram_sums_by_kernel(first, second, Runs::even(first.size(0), first.size(1)),
                             values_at<float>);
}

at::Tensor CpuBackend::products_of_examples(const at::Tensor& first,
                                            const at::Tensor& second) const {
  if (!are_floats(first, second) || !blas_lacks_wide_vectors() || second.size(2) < kWidestVector ||
      first.size(0) < at::get_num_threads()) {
    return Backend::products_of_examples(first, second);
  }
  return float_products_of_runs(first, second, Runs::even(first.size(0), first.size(1)),
                                values_at<float>);
}

at::Tensor CpuBackend::products_of_runs(const at::Tensor& first, const at::Tensor& second,
                                        const Runs& runs) const {
  if (first.scalar_type() != at::kFloat || !kernels_beat_blas()) {
    return Backend::products_of_runs(first, second, runs);
  }
  return float_products_of_runs(first, second, runs, [&](const at::Tensor& rows, auto example) {
    return values_at(rows, runs.start(example));
  });
}

SumsOfProducts CpuBackend::gram_sums_of_runs(const at::Tensor& first, const at::Tensor& second,
                                             const Runs& runs) const {
  if (first.scalar_type() != at::kFloat || !kernels_beat_blas()) {
    return Backend::gram_sums_of_runs(first, second, runs);
  }
  return gram_sums_by_kernel(first, second, runs, [&](const at::Tensor& rows, auto example) {
    return values_at(rows, runs.start(example));
  });
}

at::Tensor CpuBackend::scaled(const at::Tensor& operand, const at::Tensor& weights) const {
  if (!suits_tiles(operand)) {
    return portable_.scaled(operand, weights);
  }
  const at::Tensor values = operand.contiguous();
  const at::Tensor factors = weights.to(at::kFloat);
  const at::Tensor result = at::empty_like(values);
  for_each_example(values, [&](std::int64_t i) {
    scale_bfloat16(values_at<std::uint16_t>(values, i), values.numel() / values.size(0),
                   *values_at(factors, i), values_at<std::uint16_t>(result, i));
  });
  return result;
}

void CpuBackend::add_product(const at::Tensor& target, const at::Tensor& first,
                             const at::Tensor& second) const {
  if (suits_tiles(first) && suits_tiles(second) && target.scalar_type() == at::kFloat &&
      target.stride(1) == 1 && target.stride(0) >= target.size(1)) {
    add_bfloat16_product(target, with_contiguous_rows(first), with_contiguous_rows(second));
  } else if (are_floats(target, first, second) && float_product_beats_blas(target, second)) {
    add_float_product(target, first, second);
  } else {
    portable_.add_product(target, first, second);
  }
}

// The kernel scales what it must copy anyway.
void CpuBackend::add_weighted_products(const at::Tensor& target, const at::Tensor& first,
                                       const at::Tensor& second, const at::Tensor& weights) const {
  if (!weights.defined() || !are_floats(target, first, second, weights) ||
      !float_product_beats_blas(target, second)) {
    Backend::add_weighted_products(target, first, second, weights);
    return;
  }
  const at::Tensor factors =
      light_view(weights, {first.size(0), first.size(1), 1}, {weights.stride(0), 0, 0});
  add_float_product(target, tokens_of(first, first), tokens_of(second, first),
                    tokens_of(factors, first).contiguous());
}

at::Tensor CpuBackend::weighted_sum(const at::Tensor& rows, const Weights& weights) const {
  const at::Tensor& factors = weights.values();
  if (!are_floats(rows, factors) || rows.stride(1) != 1) {
    return at::mm(factors.unsqueeze(0), rows.to(factors.scalar_type())).squeeze(0);
  }
  constexpr std::int64_t kColumnsAtOnce = 2048;
  const at::Tensor sum = at::zeros({rows.size(1)}, at::kFloat);
  compat::in_parallel(
      rows.size(1), kValuesForOneThread / rows.size(0) + 1, [&](auto begin, auto end) {
        for (std::int64_t column = begin; column < end; column += kColumnsAtOnce) {
          add_weighted_rows({values_at(rows) + column, rows.size(0),
                             std::min(kColumnsAtOnce, end - column), rows.stride(0)},
                            values_at(factors), values_at(sum, column));
        }
      });
  return sum;
}

// One pass where LibTorch's operations take five.
std::pair<at::Tensor, at::Tensor> CpuBackend::layer_norm_gradients(
    const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& means,
    const at::Tensor& inverse_deviations, std::int64_t examples) const {
  if (gradient.scalar_type() == at::kDouble) {
    return portable_.layer_norm_gradients(gradient, input, means, inverse_deviations, examples);
  }
  const std::int64_t width = gradient.numel() / means.numel();
  const auto by_example = [&](const at::Tensor& tensor, std::int64_t columns) {
    return tensor.to(at::kFloat).contiguous().view({examples, -1, columns});
  };
  const at::Tensor gradients = by_example(gradient, width);
  const at::Tensor inputs = by_example(input, width);
  const at::Tensor centres = by_example(means, 1);
  const at::Tensor factors = by_example(inverse_deviations, 1);
  const at::Tensor scales = at::zeros({examples, width}, at::kFloat);
  const at::Tensor shifts = at::zeros_like(scales);
  for_each_example(gradients, [&](std::int64_t i) {
    add_layer_norm_gradients(rows_of(gradients, i), values_at(inputs, i), values_at(centres, i),
                             values_at(factors, i), values_at(scales, i), values_at(shifts, i));
  });
  return {scales, shifts};
}

std::pair<at::Tensor, at::Tensor> CpuBackend::group_norm_gradients(
    const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& means,
    const at::Tensor& inverse_deviations) const {
  if (gradient.scalar_type() == at::kDouble) {
    return portable_.group_norm_gradients(gradient, input, means, inverse_deviations);
  }
  const std::int64_t images = input.size(0);
  const std::int64_t channels = input.size(1);
  const bool channels_last = input.stride(1) == 1;
  const auto by_image = [&](const at::Tensor& tensor) {
    const at::Tensor lines = tensor.reshape({images, channels, -1});
    return (channels_last ? lines.mT() : lines).to(at::kFloat).contiguous();
  };
  const auto by_channel = [&](const at::Tensor& of_groups) {
    return of_groups.to(at::kFloat)
        .reshape({images, -1, 1})
        .expand({-1, -1, images * channels / of_groups.numel()})
        .contiguous()
        .view({images, channels});
  };
  const at::Tensor gradients = by_image(gradient);
  const at::Tensor inputs = by_image(input);
  const at::Tensor centres = by_channel(means);
  const at::Tensor scales = at::zeros({images, channels}, at::kFloat);
  const at::Tensor shifts = at::zeros_like(scales);
  for_each_example(gradients, [&](std::int64_t i) {
    add_channel_sums(rows_of(gradients, i), channels_last, values_at(inputs, i),
                     values_at(centres, i), values_at(scales, i), values_at(shifts, i));
  });
  return {scales.mul_(by_channel(inverse_deviations)), shifts};
}

ExampleGradients CpuBackend::convolution_gradients(const ConvolvedBatch& batch,
                                                   at::ScalarType type) const {
  return type == at::kFloat && traits().convolves ? convolution_gradients_by_kernel(batch)
                                                  : portable_.convolution_gradients(batch, type);
}

}  // namespace shoal::clipping
