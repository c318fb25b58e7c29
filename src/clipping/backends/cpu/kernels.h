#pragma once

// Loops for the CPU that LibTorch has no fast form of. They are optimised, unlike the code around
// them, and their vector code is chosen at run time.

#include <cstdint>

namespace shoal::clipping {

struct FloatRows {
  const float* data;
  std::int64_t count;
  std::int64_t width;
  // From one row to the next.
  std::int64_t stride;
};

// Writes the inner products of `rows` to the count x count matrix `gram`, with half the work of a
// matrix product. It sums at most 1024 products in float32, and those sums in double.
using GramKernel = void (*)(const FloatRows& rows, double* gram);
// Null if this processor has none.
GramKernel gram_kernel();

// Writes left @ right to `product`, row by row. `left_step` is the distance between neighbours in a
// row of `left`. It does not pack its operands, which is most of BLAS's time on small matrices.
using SmallProductKernel = void (*)(const FloatRows& left, std::int64_t left_step,
                                    const FloatRows& right, float* product);
constexpr std::int64_t kLeastProductWidth = 16;
// Null if this processor has none.
SmallProductKernel small_product_kernel();

// Adds, over all rows, the gradients of a layer norm's scale and shift.
void add_layer_norm_gradients(const FloatRows& gradient, const float* input, const float* means,
                              const float* inverse_deviations, float* scale, float* shift);

}  // namespace shoal::clipping
