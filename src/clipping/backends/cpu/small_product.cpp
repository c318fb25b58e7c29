#include <algorithm>
#include <array>
#include <cstring>

#include "src/clipping/backends/cpu/kernels.h"
#include "src/clipping/backends/cpu/vectors.h"

namespace shoal::clipping {

#ifdef __x86_64__
namespace {

// A tile at an edge repeats the last row, or overlaps its neighbour, and so writes values again.
template <typename Vector, int Height>
[[gnu::always_inline]] inline void tiled_product(const FloatRows& left, std::int64_t left_step,
                                                 const FloatRows& right, float* product) {
  constexpr std::int64_t kLanes = sizeof(Vector) / sizeof(float);
  constexpr std::int64_t kVectors = kLeastProductWidth / kLanes;
  for (std::int64_t start = 0; start < right.width; start += kLeastProductWidth) {
    const std::int64_t column = std::min(start, right.width - kLeastProductWidth);
    for (std::int64_t top = 0; top < left.count; top += Height) {
      std::array<const float*, Height> lines{};
      for (int i = 0; i < Height; ++i) {
        lines[i] = left.data + std::min(top + i, left.count - 1) * left.stride;
      }
      Vector sums[Height][kVectors] = {};
      for (std::int64_t k = 0; k < right.count; ++k) {
#pragma GCC unroll 8
        for (int j = 0; j < kVectors; ++j) {
          Vector across;
          std::memcpy(&across, right.data + k * right.stride + column + j * kLanes, sizeof(Vector));
#pragma GCC unroll 8
          for (int i = 0; i < Height; ++i) {
            sums[i][j] += lines[i][k * left_step] * across;
          }
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < Height; ++i) {
        float* const row = product + std::min(top + i, left.count - 1) * right.width + column;
#pragma GCC unroll 8
        for (int j = 0; j < kVectors; ++j) {
          const Vector sum = sums[i][j];
          std::memcpy(row + j * kLanes, &sum, sizeof(Vector));
        }
      }
    }
  }
}

[[gnu::target("avx2,fma")]] void product_with_avx2(const FloatRows& left, std::int64_t left_step,
                                                   const FloatRows& right, float* product) {
  tiled_product<Avx2Vector, 4>(left, left_step, right, product);
}

[[gnu::target("avx512f,fma")]] void product_with_avx512(const FloatRows& left,
                                                        std::int64_t left_step,
                                                        const FloatRows& right, float* product) {
  tiled_product<Avx512Vector, 8>(left, left_step, right, product);
}

}  // namespace

SmallProductKernel small_product_kernel() {
  return widest_kernel(product_with_avx2, product_with_avx512);
}
#else
SmallProductKernel small_product_kernel() {
  return nullptr;
}
#endif

}  // namespace shoal::clipping
