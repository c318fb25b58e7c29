#include <algorithm>
#include <array>

#include "src/clipping/backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/clipping/backends/cpu/kernels/gram.cpp"
#include <hwy/foreach_target.h>

#include "src/clipping/backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::clipping::HWY_NAMESPACE {
namespace {

// The rounding error grows with the products that one lane sums. kGramRoundings holds for all
// targets, so a narrow vector takes fewer columns.
constexpr std::int64_t kProductsInLane = 64;
constexpr std::int64_t kColumnsAtOnce = std::min<std::int64_t>(kProductsInLane * kLanes, 1024);

// A tile's sums, a vector from each of its kWidth rows and one more fill the registers. On Arm, GCC
// loads several of the other rows early, and would spill a taller tile.
constexpr int kHeight = kRegisters == 16 ? 4 : (HWY_ARCH_ARM_A64 ? 5 : 6);
constexpr int kWidth = kRegisters == 16 ? 3 : 4;

template <typename Tag>
HWY_INLINE auto fold_to_four_lanes(Tag /*tag*/, hn::Vec<Tag> vector) {
  if constexpr (hn::MaxLanes(Tag()) <= 4) {
    return vector;
  } else {
    const hn::Half<Tag> half;
    return hn::Add(fold_to_four_lanes(half, LowerHalf(half, vector)),
                   fold_to_four_lanes(half, UpperHalf(half, vector)));
  }
}

// Highway's own sum leaves the order open, and a seeded run must not depend on its version.
HWY_INLINE float sum_of_lanes(Vector vector) {
  float lanes[4] = {};
  hn::StoreU(fold_to_four_lanes(Floats(), vector), hn::CappedTag<float, 4>(), lanes);
  return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}

// Adds the products over columns [begin, end) of kHeight rows from `top` and kWidth rows from
// `left`. Past the last row, that row is used again and not stored.
HWY_INLINE void add_tile(const FloatRows& rows, std::int64_t top, std::int64_t left,
                         std::int64_t begin, std::int64_t end, double* gram) {
  std::array<const float*, kHeight + kWidth> lines{};
  for (int i = 0; i < kHeight + kWidth; ++i) {
    const std::int64_t row = i < kHeight ? top + i : left + i - kHeight;
    lines[i] = rows.data + std::min(row, rows.count - 1) * rows.stride;
  }
  Vector sums[kHeight][kWidth];
  HWY_UNROLL(8)
  for (auto& row : sums) {
    HWY_UNROLL(8)
    for (Vector& sum : row) {
      sum = hn::Zero(Floats());
    }
  }
  std::int64_t column = begin;
  for (; column + kLanes <= end; column += kLanes) {
    Vector across[kWidth];
    HWY_UNROLL(8)
    for (int j = 0; j < kWidth; ++j) {
      across[j] = hn::LoadU(Floats(), lines[kHeight + j] + column);
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kHeight; ++i) {
      const Vector down = hn::LoadU(Floats(), lines[i] + column);
      HWY_UNROLL(8)
      for (int j = 0; j < kWidth; ++j) {
        sums[i][j] = hn::MulAdd(down, across[j], sums[i][j]);
      }
    }
  }
  float totals[kHeight][kWidth];
  HWY_UNROLL(8)
  for (int i = 0; i < kHeight; ++i) {
    HWY_UNROLL(8)
    for (int j = 0; j < kWidth; ++j) {
      totals[i][j] = sum_of_lanes(sums[i][j]);
    }
  }
  for (int i = 0; i < kHeight && top + i < rows.count; ++i) {
    for (int j = 0; j < kWidth && left + j <= top + i; ++j) {
      double total = totals[i][j];
      for (std::int64_t rest = column; rest < end; ++rest) {
        total += lines[i][rest] * lines[kHeight + j][rest];
      }
      gram[(top + i) * rows.count + left + j] += total;
    }
  }
}

void write_gram(const FloatRows& rows, double* gram) {
  const std::int64_t count = rows.count;
  std::fill_n(gram, count * count, 0.0);
  for (std::int64_t begin = 0; begin < rows.width; begin += kColumnsAtOnce) {
    const std::int64_t end = std::min(begin + kColumnsAtOnce, rows.width);
    for (std::int64_t top = 0; top < count; top += kHeight) {
      for (std::int64_t left = 0; left < std::min(top + kHeight, count); left += kWidth) {
        add_tile(rows, top, left, begin, end, gram);
      }
    }
  }
  for (std::int64_t row = 0; row < count; ++row) {
    for (std::int64_t earlier = 0; earlier < row; ++earlier) {
      gram[earlier * count + row] = gram[row * count + earlier];
    }
  }
}

}  // namespace
}  // namespace shoal::clipping::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::clipping {

HWY_EXPORT(write_gram);

void write_gram(const FloatRows& rows, double* gram) {
  HWY_DYNAMIC_DISPATCH(write_gram)(rows, gram);
}

}  // namespace shoal::clipping
#endif
