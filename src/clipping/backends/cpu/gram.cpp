#include <algorithm>
#include <array>
#include <cstring>

#include "src/clipping/backends/cpu/kernels.h"
#include "src/clipping/backends/cpu/vectors.h"

namespace shoal::clipping {

#ifdef __x86_64__
namespace {

constexpr std::int64_t kColumnsAtOnce = 1024;

// Adds the products over columns [begin, end) of Height rows from `top` and Width rows from `left`.
// The sums fill the vector registers. Past the last row, that row is used again and not stored.
template <typename Vector, int Height, int Width>
[[gnu::always_inline]] inline void add_tile(const FloatRows& rows, std::int64_t top,
                                            std::int64_t left, std::int64_t begin, std::int64_t end,
                                            double* gram) {
  constexpr std::int64_t kLanes = sizeof(Vector) / sizeof(float);
  std::array<const float*, Height + Width> lines{};
  for (int i = 0; i < Height + Width; ++i) {
    const std::int64_t row = i < Height ? top + i : left + i - Height;
    lines[i] = rows.data + std::min(row, rows.count - 1) * rows.stride;
  }
  Vector sums[Height][Width] = {};
  std::int64_t column = begin;
  for (; column + kLanes <= end; column += kLanes) {
    Vector across[Width];
#pragma GCC unroll 8
    for (int j = 0; j < Width; ++j) {
      std::memcpy(&across[j], lines[Height + j] + column, sizeof(Vector));
    }
#pragma GCC unroll 8
    for (int i = 0; i < Height; ++i) {
      Vector down;
      std::memcpy(&down, lines[i] + column, sizeof(Vector));
#pragma GCC unroll 8
      for (int j = 0; j < Width; ++j) {
        sums[i][j] += down * across[j];
      }
    }
  }
  using Quad = float __attribute__((vector_size(16)));
  float totals[Height][Width];
#pragma GCC unroll 8
  for (int i = 0; i < Height; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < Width; ++j) {
      const Vector sum = sums[i][j];
      Quad quads[kLanes / 4];
      std::memcpy(quads, &sum, sizeof(sum));
      Quad quad = quads[0] + quads[1];
      if constexpr (kLanes == 16) {
        quad += quads[2] + quads[3];
      }
      totals[i][j] = (quad[0] + quad[2]) + (quad[1] + quad[3]);
    }
  }
  for (int i = 0; i < Height && top + i < rows.count; ++i) {
    for (int j = 0; j < Width && left + j <= top + i; ++j) {
      float total = totals[i][j];
      for (std::int64_t rest = column; rest < end; ++rest) {
        total += lines[i][rest] * lines[Height + j][rest];
      }
      gram[(top + i) * rows.count + left + j] += total;
    }
  }
}

template <typename Vector, int Height, int Width>
[[gnu::always_inline]] inline void tiled_gram(const FloatRows& rows, double* gram) {
  const std::int64_t count = rows.count;
  std::fill_n(gram, count * count, 0.0);
  for (std::int64_t begin = 0; begin < rows.width; begin += kColumnsAtOnce) {
    const std::int64_t end = std::min(begin + kColumnsAtOnce, rows.width);
    for (std::int64_t top = 0; top < count; top += Height) {
      for (std::int64_t left = 0; left < std::min(top + Height, count); left += Width) {
        add_tile<Vector, Height, Width>(rows, top, left, begin, end, gram);
      }
    }
  }
  for (std::int64_t row = 0; row < count; ++row) {
    for (std::int64_t earlier = 0; earlier < row; ++earlier) {
      gram[earlier * count + row] = gram[row * count + earlier];
    }
  }
}

[[gnu::target("avx2,fma")]] void gram_with_avx2(const FloatRows& rows, double* gram) {
  tiled_gram<Avx2Vector, 4, 3>(rows, gram);
}

[[gnu::target("avx512f,fma")]] void gram_with_avx512(const FloatRows& rows, double* gram) {
  tiled_gram<Avx512Vector, 6, 4>(rows, gram);
}

}  // namespace

GramKernel gram_kernel() {
  return widest_kernel(gram_with_avx2, gram_with_avx512);
}
#else
GramKernel gram_kernel() {
  return nullptr;
}
#endif

}  // namespace shoal::clipping
