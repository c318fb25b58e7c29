#include <algorithm>
#include <array>
#include <type_traits>

#include "src/clipping/backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/clipping/backends/cpu/kernels/product.cpp"
#include <hwy/foreach_target.h>

#include "src/clipping/backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::clipping::HWY_NAMESPACE {
namespace {

// A tile's sums, one row of the right operand and one more vector fill the registers. Each of the
// tile's rows also takes a pointer.
constexpr int kWidestTile = kRegisters == 32 ? 4 : 2;
constexpr int height_of_tile(int vectors) {
  return std::min((kRegisters - (HWY_ARCH_ARM_A64 ? 8 : 2) - vectors) / vectors, 8);
}

struct Tile {
  std::int64_t top;
  std::int64_t left;
  // Of the inner dimension.
  std::int64_t begin;
  std::int64_t end;
  bool add;
};

// For a tile at an edge. `sums` has rows of `width`.
HWY_NOINLINE void store_part(const float* sums, std::int64_t width, std::int64_t rows,
                             std::int64_t columns, const Result& corner) {
  for (std::int64_t i = 0; i < rows; ++i) {
    float* const row = corner.data + i * corner.stride;
    for (std::int64_t j = 0; j < columns; ++j) {
      row[j] = corner.add ? row[j] + sums[i * width + j] : sums[i * width + j];
    }
  }
}

// Past the last row, that row is used again and not stored.
template <int Vectors>
HWY_INLINE void multiply_tile(const Gathered& left, const FloatRows& right, const Result& result,
                              const Tile& tile) {
  constexpr int kHeight = height_of_tile(Vectors);
  const std::int64_t rows = std::min<std::int64_t>(kHeight, std::ssize(left.rows) - tile.top);
  const std::int64_t columns = std::min(Vectors * kLanes, right.width - tile.left);
  const std::int64_t step = result.stride;
  float* const corner = result.data + tile.top * step + tile.left;
  if (tile.add) {
    for (std::int64_t i = 0; i < rows; ++i) {
      HWY_UNROLL(8)
      for (int j = 0; j < Vectors; ++j) {
        __builtin_prefetch(corner + i * step + j * kLanes, 1);
      }
    }
  }
  std::array<const float*, kHeight> lines{};
  Vector sums[kHeight][Vectors];
  HWY_UNROLL(8)
  for (int i = 0; i < kHeight; ++i) {
    lines[i] = left.data + left.rows[tile.top + std::min<std::int64_t>(i, rows - 1)];
    HWY_UNROLL(8)
    for (Vector& sum : sums[i]) {
      sum = hn::Zero(Floats());
    }
  }
  const float* across = right.data + tile.begin * right.stride + tile.left;
  const std::int64_t stride = right.stride;
  const auto add_step = [&](Vector(&sums)[kHeight][Vectors], std::int64_t offset) HWY_ATTR
      __attribute__((always_inline)) {
        Vector factors[Vectors];
        HWY_UNROLL(8)
        for (int j = 0; j < Vectors; ++j) {
          factors[j] = hn::LoadU(Floats(), across + j * kLanes);
        }
        HWY_UNROLL(8)
        for (int i = 0; i < kHeight; ++i) {
          const Vector down = hn::Set(Floats(), lines[i][offset]);
          HWY_UNROLL(8)
          for (int j = 0; j < Vectors; ++j) {
            sums[i][j] = hn::MulAdd(down, factors[j], sums[i][j]);
          }
        }
        across += stride;
      };
  const std::int64_t* offset = left.columns.data() + tile.begin;
  const std::int64_t* const end = left.columns.data() + tile.end;
  // So few sums would each wait for their last step, so alternate steps get sums of their own.
  if constexpr (Vectors == 1 && kRegisters == 32) {
    Vector others[kHeight][Vectors];
    HWY_UNROLL(8)
    for (auto& other : others) {
      other[0] = hn::Zero(Floats());
    }
    for (; end - offset >= 2; offset += 2) {
      add_step(sums, offset[0]);
      add_step(others, offset[1]);
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kHeight; ++i) {
      sums[i][0] = hn::Add(sums[i][0], others[i][0]);
    }
  }
  for (; offset < end; ++offset) {
    add_step(sums, *offset);
  }

  const auto store = [&](float* target, std::int64_t apart, auto add) HWY_ATTR
      __attribute__((always_inline)) {
        HWY_UNROLL(8)
        for (int i = 0; i < kHeight; ++i) {
          HWY_UNROLL(8)
          for (int j = 0; j < Vectors; ++j) {
            float* const place = target + i * apart + j * kLanes;
            hn::StoreU(add ? hn::Add(sums[i][j], hn::LoadU(Floats(), place)) : sums[i][j], Floats(),
                       place);
          }
        }
      };
  if (rows < kHeight || columns < Vectors * kLanes) {
    HWY_ALIGN float edge[kLanes * Vectors * kHeight];
    store(edge, Vectors * kLanes, std::false_type());
    store_part(edge, Vectors * kLanes, rows, columns, {corner, step, tile.add});
  } else if (tile.add) {
    store(corner, step, std::true_type());
  } else {
    store(corner, step, std::false_type());
  }
}

// All tiles from `tile` down, no wider than they need be.
template <int Vectors = kWidestTile>
HWY_NOINLINE void multiply_column(const Gathered& left, const FloatRows& right,
                                  const Result& result, Tile tile) {
  if constexpr (Vectors > 1) {
    if (right.width - tile.left <= (Vectors - 1) * kLanes) {
      multiply_column<Vectors - 1>(left, right, result, tile);
      return;
    }
  }
  for (; tile.top < std::ssize(left.rows); tile.top += height_of_tile(Vectors)) {
    multiply_tile<Vectors>(left, right, result, tile);
  }
}

void multiply(const Gathered& left, const FloatRows& right, const Result& result) {
  std::int64_t begin = 0;
  do {
    const std::int64_t end = std::min(begin + result.longest_run, right.count);
    for (std::int64_t column = 0; column < right.width; column += kWidestTile * kLanes) {
      multiply_column(
          left, right, result,
          {result.lower_half ? column : 0, column, begin, end, result.add || begin > 0});
    }
    begin = end;
  } while (begin < right.count);
}

void multiply_by_channel(const Gathered& left, const FloatRows& right, const Result& result) {
  constexpr int kHeight = 8;
  const std::int64_t rows = std::ssize(left.rows);
  for (std::int64_t column = 0; column < right.width; column += kLanes) {
    for (std::int64_t top = 0; top < rows; top += kHeight) {
      std::array<const float*, kHeight> lines{};
      Vector sums[kHeight];
      HWY_UNROLL(8)
      for (int i = 0; i < kHeight; ++i) {
        lines[i] = left.data + left.rows[std::min(top + i, rows - 1)] + column;
        sums[i] = hn::Zero(Floats());
      }
      const float* across = right.data + column;
      for (const std::int64_t offset : left.columns) {
        const Vector factors = hn::LoadU(Floats(), across);
        HWY_UNROLL(8)
        for (int i = 0; i < kHeight; ++i) {
          sums[i] = hn::MulAdd(hn::LoadU(Floats(), lines[i] + offset), factors, sums[i]);
        }
        across += right.stride;
      }
      HWY_ALIGN float tile[kHeight * kLanes];
      HWY_UNROLL(8)
      for (int i = 0; i < kHeight; ++i) {
        hn::Store(sums[i], Floats(), tile + i * kLanes);
      }
      store_part(tile, kLanes, std::min<std::int64_t>(kHeight, rows - top),
                 std::min(kLanes, right.width - column),
                 {result.data + top * result.stride + column, result.stride, result.add});
    }
  }
}

}  // namespace
}  // namespace shoal::clipping::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::clipping {

HWY_EXPORT(multiply);
HWY_EXPORT(multiply_by_channel);

void multiply(const Gathered& left, const FloatRows& right, const Result& result) {
  HWY_DYNAMIC_DISPATCH(multiply)(left, right, result);
}

void multiply_by_channel(const Gathered& left, const FloatRows& right, const Result& result) {
  HWY_DYNAMIC_DISPATCH(multiply_by_channel)(left, right, result);
}

}  // namespace shoal::clipping
#endif
