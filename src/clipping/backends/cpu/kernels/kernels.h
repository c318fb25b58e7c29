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
// matrix product. It sums 64 products in each float32 lane, then the lanes, and the rest in double.
void write_gram(const FloatRows& rows, double* gram);
// The longest chain of roundings to float32 in that.
constexpr int kGramRoundings = 64 + 4;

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

// The sum of first[i] * second[i], the sum of those products' sizes, and the largest sizes in the
// two added up. It sums at most 16 products in float32.
struct SumsOfProducts {
  double sum = 0;
  double mass = 0;
  double largest = 0;
};
SumsOfProducts sums_of_products(const float* first, const float* second, std::int64_t count);

// For bf16 products, whose right operand has two values of one inner product in each word.

// Each word of `pairs` gets a value of `upper` in its low half, and one of `lower` in its high
// half.
void interleave(const std::uint16_t* upper, const std::uint16_t* lower, std::int64_t count,
                std::uint32_t* pairs);
// `rows` and `columns` are those of `words`, and multiples of 4.
void transpose(const std::uint32_t* words, std::int64_t stride, std::int64_t rows,
               std::int64_t columns, std::uint32_t* result, std::int64_t result_stride);
// Multiplies bf16 values in float32, and rounds them to the nearest bf16.
void scale_bfloat16(const std::uint16_t* values, std::int64_t count, float factor,
                    std::uint16_t* result);

// Adds, over all rows, the gradients of a layer norm's scale and shift.
void add_layer_norm_gradients(const FloatRows& gradient, const float* input, const float* means,
                              const float* inverse_deviations, float* scale, float* shift);

}  // namespace shoal::clipping
