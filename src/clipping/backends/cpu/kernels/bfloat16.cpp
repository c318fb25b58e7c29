#include <algorithm>
#include <bit>

#include "src/clipping/backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/clipping/backends/cpu/kernels/bfloat16.cpp"
#include <hwy/foreach_target.h>

#include "src/clipping/backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::clipping::HWY_NAMESPACE {
namespace {

// The compiler vectorises the first two for each target.

void interleave(const std::uint16_t* upper, const std::uint16_t* lower, std::int64_t count,
                std::uint32_t* __restrict pairs) {
  for (std::int64_t i = 0; i < count; ++i) {
    pairs[i] = std::uint32_t{lower[i]} << 16 | upper[i];
  }
}

void scale_bfloat16(const std::uint16_t* values, std::int64_t count, float factor,
                    std::uint16_t* __restrict result) {
  for (std::int64_t i = 0; i < count; ++i) {
    const float product = std::bit_cast<float>(std::uint32_t{values[i]} << 16) * factor;
    // A NaN here has no bits in its low half, so it survives the carry.
    const auto bits = std::bit_cast<std::uint32_t>(product);
    result[i] = static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  }
}

HWY_INLINE void transpose_square(const std::uint32_t* words, std::int64_t stride,
                                 std::uint32_t* result, std::int64_t result_stride) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 16; ++i) {
    result[i % 4 * result_stride + i / 4] = words[i / 4 * stride + i % 4];
  }
#else
  const hn::FixedTag<std::uint32_t, 4> four;
  const auto row = [&](int i) HWY_ATTR { return hn::LoadU(four, words + i * stride); };
  const auto even_left = hn::InterleaveLower(four, row(0), row(2));
  const auto even_right = hn::InterleaveUpper(four, row(0), row(2));
  const auto odd_left = hn::InterleaveLower(four, row(1), row(3));
  const auto odd_right = hn::InterleaveUpper(four, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(four, even_left, odd_left), four, result);
  hn::StoreU(hn::InterleaveUpper(four, even_left, odd_left), four, result + result_stride);
  hn::StoreU(hn::InterleaveLower(four, even_right, odd_right), four, result + 2 * result_stride);
  hn::StoreU(hn::InterleaveUpper(four, even_right, odd_right), four, result + 3 * result_stride);
#endif
}

void transpose(const std::uint32_t* words, std::int64_t stride, std::int64_t rows,
               std::int64_t columns, std::uint32_t* result, std::int64_t result_stride) {
  // A square of this side has whole cache lines of both. Four of its rows are read at a time, since
  // rows that lie a power of two apart would push each other out of the cache.
  constexpr std::int64_t kBand = 16;
  for (std::int64_t top = 0; top < rows; top += kBand) {
    for (std::int64_t left = 0; left < columns; left += kBand) {
      for (std::int64_t row = top; row < std::min(top + kBand, rows); row += 4) {
        for (std::int64_t column = left; column < std::min(left + kBand, columns); column += 4) {
          transpose_square(words + row * stride + column, stride,
                           result + column * result_stride + row, result_stride);
        }
      }
    }
  }
}

}  // namespace
}  // namespace shoal::clipping::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::clipping {

HWY_EXPORT(interleave);
HWY_EXPORT(scale_bfloat16);
HWY_EXPORT(transpose);

void interleave(const std::uint16_t* upper, const std::uint16_t* lower, std::int64_t count,
                std::uint32_t* pairs) {
  HWY_DYNAMIC_DISPATCH(interleave)(upper, lower, count, pairs);
}

void scale_bfloat16(const std::uint16_t* values, std::int64_t count, float factor,
                    std::uint16_t* result) {
  HWY_DYNAMIC_DISPATCH(scale_bfloat16)(values, count, factor, result);
}

void transpose(const std::uint32_t* words, std::int64_t stride, std::int64_t rows,
               std::int64_t columns, std::uint32_t* result, std::int64_t result_stride) {
  HWY_DYNAMIC_DISPATCH(transpose)(words, stride, rows, columns, result, result_stride);
}

}  // namespace shoal::clipping
#endif
