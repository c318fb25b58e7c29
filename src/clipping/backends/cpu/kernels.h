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
// matrix product. It sums at most 1024 products in float32, at most 128 of them in one lane, and
// those sums in double.
void write_gram(const FloatRows& rows, double* gram);

// Writes left @ right to `product`, row by row. `left_step` is the distance between neighbours in a
// row of `left`. It does not pack its operands, which is most of BLAS's time on small matrices.
// `right` is at least kLeastProductWidth wide.
void write_small_product(const FloatRows& left, std::int64_t left_step, const FloatRows& right,
                         float* product);
constexpr std::int64_t kLeastProductWidth = 16;

// Whether the two kernels above are worth calling on this processor. They are correct on all.
bool kernels_beat_blas();

// Writes each row's squared norm. It sums at most 16 squares in float32, and those sums in double.
void write_squared_norms(const FloatRows& rows, double* squares);

// Adds, over all rows, the gradients of a layer norm's scale and shift.
void add_layer_norm_gradients(const FloatRows& gradient, const float* input, const float* means,
                              const float* inverse_deviations, float* scale, float* shift);

}  // namespace shoal::clipping
