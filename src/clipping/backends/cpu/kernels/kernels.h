#pragma once

// Loops for the CPU that LibTorch has no fast form of. They are optimised, unlike the code around
// them, and their vector code is chosen at run time.

#include <cstdint>
#include <span>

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

using Offsets = std::span<const std::int64_t>;

// A matrix whose entry (i, k) is data[rows[i] + columns[k]]. That describes any strides, and also
// the patches of an image.
struct Gathered {
  const float* data;
  Offsets rows;
  Offsets columns;
};

struct Result {
  float* data;
  std::int64_t stride;
  bool add = false;
  // The inner dimension is summed in runs of this length, and then those sums.
  std::int64_t longest_run = 256;
  // Entries above the diagonal may be left out.
  bool lower_half = false;
};

// A right operand's rows are read in whole vectors, so they are padded to a multiple of this.
constexpr std::int64_t kWidestVector = 16;

// left @ right, in tiles of registers. It copies nothing, which is most of BLAS's time on small
// matrices.
void multiply(const Gathered& left, const FloatRows& right, const Result& result);
// The same, but column j of the result takes its left operand from `data + j`, as a depthwise
// convolution does.
void multiply_by_channel(const Gathered& left, const FloatRows& right, const Result& result);

// Whether the kernels above are worth calling on this processor. They are correct on all.
bool kernels_beat_blas();
// MKL uses AVX-512 only on Intel's processors. On others, these kernels win at any size.
bool blas_lacks_wide_vectors();
std::int64_t floats_in_vector();

// Both write rows that lie `stride` apart. `step` is the distance between neighbours in a row.
void copy_matrix(const FloatRows& rows, std::int64_t step, float* result, std::int64_t stride);
void copy_gathered(const Gathered& values, float* result, std::int64_t stride);
// Copies the columns in strips of kStripWidth, which lie `stride` apart, so that a tile of
// multiply() reads its left operand in one run. Each row is multiplied by its factor.
constexpr std::int64_t kStripWidth = 6;
void copy_in_strips(const FloatRows& rows, std::int64_t step, const float* factors, float* result,
                    std::int64_t stride);
// result[i] = the sum of values[shift + i]. It reads and writes whole vectors.
void write_sum_of_shifts(const float* values, Offsets shifts, std::int64_t count, float* result);
void add_weighted_rows(const FloatRows& rows, const float* weights, float* sum);

// Writes each row's squared norm. It sums at most 16 squares in float32, and those sums in double.
void write_squared_norms(const FloatRows& rows, double* squares);

// The sum of first[i] * second[i], the sum of those products' sizes, and the largest sizes in the
// two added up. It sums at most 16 products in float32.
struct ProductTotals {
  double sum = 0;
  double mass = 0;
  double largest = 0;
};
ProductTotals sums_of_products(const float* first, const float* second, std::int64_t count);
ProductTotals sums_of_products(const double* first, const double* second, std::int64_t count);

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
// Adds, for each channel of one image, the sums of (input - mean) * gradient and of the gradient.
// The channels are the rows, or else the columns.
void add_channel_sums(const FloatRows& gradient, bool channels_last, const float* input,
                      const float* means, float* products, float* sums);

}  // namespace shoal::clipping
