#include <algorithm>
#include <array>

#include "src/clipping/backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/clipping/backends/cpu/kernels/small_product.cpp"
#include <hwy/foreach_target.h>

#include "src/clipping/backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::clipping::HWY_NAMESPACE {
namespace {

// A tile's sums take half of the vector registers, and each of its rows takes a pointer.
constexpr int kVectors = kLeastProductWidth / kLanes;
constexpr int kHeight = std::clamp(kRegisters / 2 / kVectors, 1, 8);

// A tile at an edge repeats the last row, or overlaps its neighbour, and so writes values again.
void write_small_product(const FloatRows& left, std::int64_t left_step, const FloatRows& right,
                         float* product) {
  for (std::int64_t start = 0; start < right.width; start += kLeastProductWidth) {
    const std::int64_t column = std::min(start, right.width - kLeastProductWidth);
    for (std::int64_t top = 0; top < left.count; top += kHeight) {
      std::array<const float*, kHeight> lines{};
      Vector sums[kHeight][kVectors];
      HWY_UNROLL(8)
      for (int i = 0; i < kHeight; ++i) {
        lines[i] = left.data + std::min(top + i, left.count - 1) * left.stride;
        HWY_UNROLL(8)
        for (Vector& sum : sums[i]) {
          sum = hn::Zero(Floats());
        }
      }
      for (std::int64_t k = 0; k < right.count; ++k) {
        HWY_UNROLL(8)
        for (int j = 0; j < kVectors; ++j) {
          const Vector across =
              hn::LoadU(Floats(), right.data + k * right.stride + column + j * kLanes);
          HWY_UNROLL(8)
          for (int i = 0; i < kHeight; ++i) {
            sums[i][j] = hn::MulAdd(hn::Set(Floats(), lines[i][k * left_step]), across, sums[i][j]);
          }
        }
      }
      HWY_UNROLL(8)
      for (int i = 0; i < kHeight; ++i) {
        float* const row = product + std::min(top + i, left.count - 1) * right.width + column;
        HWY_UNROLL(8)
        for (int j = 0; j < kVectors; ++j) {
          hn::StoreU(sums[i][j], Floats(), row + j * kLanes);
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

HWY_EXPORT(write_small_product);

void write_small_product(const FloatRows& left, std::int64_t left_step, const FloatRows& right,
                         float* product) {
  HWY_DYNAMIC_DISPATCH(write_small_product)(left, left_step, right, product);
}

}  // namespace shoal::clipping
#endif
