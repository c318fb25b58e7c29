#include "src/clipping/backends/cpu/backend.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>

#include "src/clipping/backends/cpu/bfloat16_products.h"
#include "src/clipping/backends/cpu/gather.h"
#include "src/clipping/backends/cpu/kernels/kernels.h"
#include "src/compat/parallel.h"

namespace shoal::clipping {
namespace {

// Less than this is not worth a second thread. The kernel for norms gives a row to one thread, so
// longer ones are left to LibTorch, which divides them.
constexpr std::int64_t kValuesForOneThread = 65536;
// What one thread's cache holds.
constexpr std::int64_t kValuesInCache = std::int64_t{1} << 17;
// In multiplications. Past this, BLAS is the faster.
constexpr std::int64_t kLargestSmallProduct = std::int64_t{1} << 20;

// The start of tensor[index].
template <typename Value = float>
Value* values_at(const at::Tensor& tensor, std::int64_t index) {
  return static_cast<Value*>(tensor.data_ptr()) + index * tensor.stride(0);
}

FloatRows rows_of(const at::Tensor& matrices, std::int64_t index) {
  return {values_at(matrices, index), matrices.size(1), matrices.size(2), matrices.stride(1)};
}

at::Tensor with_contiguous_rows(const at::Tensor& tensor) {
  return tensor.stride(-1) == 1 ? tensor : tensor.contiguous();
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

}  // namespace

CpuBackend::CpuBackend(bool takes_bfloat16)
    : Backend({.products = {.take_bfloat16 = takes_bfloat16}, .convolves = true}) {}

at::Tensor CpuBackend::squared_row_norms(const at::Tensor& rows) const {
  const std::int64_t width = rows.numel() / rows.size(0);
  const at::Tensor flat = rows.reshape({rows.size(0), width});
  if (flat.scalar_type() != at::kFloat || flat.stride(1) != 1 || width == 0 ||
      width > kValuesForOneThread) {
    return portable_.squared_row_norms(flat);
  }
  const at::Tensor squares = at::empty({flat.size(0)}, at::kDouble);
  compat::in_parallel(flat.size(0), kValuesForOneThread / width, [&](auto begin, auto end) {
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
  // The kernel takes whole examples, so it needs enough of them to keep most threads busy.
  const bool has_examples = 2 * first.size(0) > at::get_num_threads() || at::in_parallel_region();
  if (is_gram && first.scalar_type() != at::kDouble && has_examples && kernels_beat_blas()) {
    return {grams_by_kernel(with_contiguous_rows(first.to(at::kFloat))),
            kGramRoundings * kFloatRounding};
  }
  return portable_.inner_products(first, second);
}

at::Tensor CpuBackend::sums_of_products(const at::Tensor& first, const at::Tensor& second) const {
  if (first.scalar_type() != at::kFloat || second.scalar_type() != at::kFloat ||
      !first.is_contiguous() || !second.is_contiguous()) {
    return portable_.sums_of_products(first, second);
  }
  const at::Tensor result = at::empty({3, first.size(0)}, at::kDouble);
  for_each_example(first, [&](std::int64_t i) {
    const SumsOfProducts sums = clipping::sums_of_products(
        values_at(first, i), values_at(second, i), first.numel() / first.size(0));
    values_at<double>(result, 0)[i] = sums.sum;
    values_at<double>(result, 1)[i] = sums.mass;
    values_at<double>(result, 2)[i] = sums.largest;
  });
  return result;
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
  } else {
    portable_.add_product(target, first, second);
  }
}

at::Tensor CpuBackend::weighted_sum(const at::Tensor& rows, const Weights& weights) const {
  const at::Tensor& factors = weights.values();
  return at::mm(factors.unsqueeze(0), rows.to(factors.scalar_type())).squeeze(0);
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

at::Tensor CpuBackend::gather_matrices(const at::Tensor& view, std::int64_t row_dims) const {
  return gather_on_cpu(view, row_dims);
}

void CpuBackend::write_gathered_products(const at::Tensor& left, const at::Tensor& view,
                                         std::int64_t row_dims, const at::Tensor& target) const {
  const bool small = left.scalar_type() == at::kFloat && left.size(0) == view.size(0) &&
                     target.size(2) >= kLeastProductWidth &&
                     target.stride(0) * left.size(2) <= kLargestSmallProduct && kernels_beat_blas();
  const at::Tensor right = gather_on_cpu(view, row_dims, /*by_columns=*/small)
                               .reshape({left.size(0), -1, left.size(2)})
                               .mT();
  if (!small || right.stride(2) != 1) {
    at::Tensor result = target;
    at::bmm_out(result, left, right);
    return;
  }
  for (std::int64_t i = 0; i < left.size(0); ++i) {
    write_small_product(rows_of(left, i), left.stride(2), rows_of(right, i), values_at(target, i));
  }
}

// Each thread takes chunks of its own, so that their values stay in its cache.
void CpuBackend::in_chunks(std::int64_t count, std::int64_t values_each, VisitChunk visit) const {
  const std::int64_t length = std::max<std::int64_t>(kValuesInCache / values_each, 1);
  const auto visit_range = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t start = begin; start < end; start += length) {
      visit(start, std::min(length, end - start));
    }
  };
  if (count >= at::get_num_threads()) {
    compat::in_parallel(count, length, visit_range);
  } else {
    visit_range(0, count);
  }
}

}  // namespace shoal::clipping
