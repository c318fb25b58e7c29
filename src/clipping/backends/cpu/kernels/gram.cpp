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
// They stay in a core's own cache while all later rows pass.
constexpr std::int64_t kRowsAtOnce = 96;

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

// Writes the sum of each vector's lanes. Highway's own sum takes one vector at a time, and leaves
// the order open, while a seeded run must not depend on its version.
HWY_INLINE void write_sums_of_lanes(const Vector (&vectors)[kWidth], float* sums) {
#if HWY_TARGET == HWY_SCALAR
  std::ranges::transform(vectors, sums, [](Vector vector) { return hn::GetLane(vector); });
#else
  const auto merged = [](Vector first, Vector second) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(Floats(), first, second),
                   hn::InterleaveUpper(Floats(), first, second));
  };
  const Vector all =
      merged(merged(vectors[0], vectors[2]), merged(vectors[1], vectors[kWidth - 1]));
  hn::StoreU(fold_to_four_lanes(Floats(), all), hn::CappedTag<float, 4>(), sums);
#endif
}

struct Tile {
  std::int64_t top;
  std::int64_t left;
  // Of the columns.
  std::int64_t begin;
  std::int64_t end;
  // As many values from here on are fetched meanwhile.
  const float* ahead;
};

// Adds the products of kHeight rows from `top` and kWidth rows from `left`, also above the
// diagonal. Past the last row, that row is used again and not stored.
HWY_INLINE void add_tile(const FloatRows& rows, const Tile& tile, double* gram) {
  std::array<const float*, kHeight + kWidth> lines{};
  for (int i = 0; i < kHeight + kWidth; ++i) {
    const std::int64_t row = i < kHeight ? tile.top + i : tile.left + i - kHeight;
    lines[i] = rows.data + std::min(row, rows.count - 1) * rows.stride + tile.begin;
  }
  Vector sums[kHeight][kWidth];
  HWY_UNROLL(8)
  for (auto& row : sums) {
    HWY_UNROLL(8)
    for (Vector& sum : row) {
      sum = hn::Zero(Floats());
    }
  }
  const std::int64_t length = tile.end - tile.begin;
  std::int64_t column = 0;
  for (; column + kLanes <= length; column += kLanes) {
    __builtin_prefetch(tile.ahead + column, /*rw=*/0, /*locality=*/2);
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
  float totals[kHeight][4];
  HWY_UNROLL(8)
  for (int i = 0; i < kHeight; ++i) {
    write_sums_of_lanes(sums[i], totals[i]);
  }
  double* const corner = gram + tile.top * rows.count + tile.left;
  const auto add = [&](std::int64_t height, std::int64_t width, std::int64_t done) HWY_ATTR
      __attribute__((always_inline)) {
        for (std::int64_t i = 0; i < height; ++i) {
          for (std::int64_t j = 0; j < width; ++j) {
            double total = totals[i][j];
            for (std::int64_t rest = done; rest < length; ++rest) {
              total += lines[i][rest] * lines[kHeight + j][rest];
            }
            corner[i * rows.count + j] += total;
          }
        }
      };
  const std::int64_t height = std::min<std::int64_t>(kHeight, rows.count - tile.top);
  const std::int64_t width = std::min<std::int64_t>(kWidth, rows.count - tile.left);
  // Constants let the compiler use vectors.
  if (height == kHeight && width == kWidth && column == length) {
    add(kHeight, kWidth, length);
  } else {
    add(height, width, column);
  }
}

void write_gram(const FloatRows& rows, double* gram) {
  const std::int64_t count = rows.count;
  std::fill_n(gram, count * count, 0.0);
  for (std::int64_t begin = 0; begin < rows.width; begin += kColumnsAtOnce) {
    const std::int64_t end = std::min(begin + kColumnsAtOnce, rows.width);
    // The next columns, or else the rows that follow, which are most often the next example's.
    const float* const next = rows.data + (end < rows.width ? end : count * rows.stride);
    std::int64_t fetched = 0;
    for (std::int64_t first = 0; first < count; first += kRowsAtOnce) {
      for (std::int64_t top = first; top < count; top += kHeight) {
        const std::int64_t right = std::min({top + kHeight, first + kRowsAtOnce, count});
        for (std::int64_t left = first; left < right; left += kWidth) {
          const float* const ahead = next + std::min(fetched++, count - 1) * rows.stride;
          add_tile(rows, {top, left, begin, end, ahead}, gram);
        }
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
