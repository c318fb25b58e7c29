#include "src/clipping/terms/gram.h"

#include <ATen/ATen.h>

#include "src/clipping/backends/cpu/tensors.h"
#include "src/clipping/graph/operation.h"

namespace shoal::clipping {
namespace {

// Longer inner products are summed in blocks, so that their rounding error stays below the figure
// that follows, also where every product rounds the same way.
constexpr std::int64_t kGramBlock = 1024;
constexpr double kFloatGramError = 4e-6;
constexpr double kDoubleGramError = 1e-14;
// The most that a float32 inner product can lose to underflow.
constexpr double kGramUnderflow = 1e-30;

// The kernel takes whole examples, so it needs enough of them to keep most threads busy.
bool suits_kernel(const at::Tensor& rows) {
  return rows.is_cpu() && rows.scalar_type() == at::kFloat && rows.stride(2) == 1 &&
         2 * rows.size(0) > at::get_num_threads() && kernels_beat_blas();
}

at::Tensor grams_by_kernel(const at::Tensor& rows) {
  const std::int64_t count = rows.size(1);
  const at::Tensor grams = at::empty({rows.size(0), count, count}, at::kDouble);

  auto* const target = static_cast<double*>(grams.mutable_data_ptr());
  compat::in_parallel(rows.size(0), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      write_gram(rows_of(rows, i), target + i * count * count);
    }
  });
  return grams;
}

}  // namespace

at::Tensor gram_matrices(const at::Tensor& rows) {
  if (rows.size(1) == 1) {
    return squared_row_norms(rows).view({-1, 1, 1});
  }
  if (suits_kernel(rows)) {
    return grams_by_kernel(rows);
  }
  at::Tensor total;
  for (const at::Tensor& part : rows.split(kGramBlock, 2)) {
    const at::Tensor block = part.to(wide_type(part));
    const at::Tensor gram = at::bmm(block, block.mT());
    if (total.defined()) {
      total.add_(gram);
    } else {
      total = rows.size(2) > 16 * kGramBlock ? gram.to(at::kDouble) : gram;
    }
  }
  return total;
}

SquaredNorms sum_of_products(const at::Tensor& first, const at::Tensor& second,
                             at::ScalarType computed_in) {
  const std::int64_t examples = first.size(0);
  const at::Tensor products = (first * second).reshape({examples, -1, first.size(-1)});
  const auto total = [](const at::Tensor& rows) {
    return rows.sum(2).sum(1, /*keepdim=*/false, at::kDouble);
  };
  const at::Tensor value = total(products);
  const at::Tensor mass = total(products.abs_());
  if (computed_in == at::kDouble) {
    return {value, mass * kDoubleGramError};
  }
  const at::Tensor largest = first.flatten(1).amax(1) + second.flatten(1).amax(1);
  return {value, (mass * kFloatGramError).add_(largest.abs().to(at::kDouble), kGramUnderflow)};
}

}  // namespace shoal::clipping
