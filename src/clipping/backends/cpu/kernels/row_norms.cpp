#include <algorithm>
#include <array>
#include <numeric>

#include "src/clipping/backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/clipping/backends/cpu/kernels/row_norms.cpp"
#include <hwy/foreach_target.h>

#include "src/clipping/backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::clipping::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kSquaresInSum = 16;

// Takes whole blocks of `Vectors` vectors from `values`. Several keep the multipliers busy.
template <int Vectors>
HWY_INLINE double sum_of_blocks(const float*& values, const float* end) {
  constexpr std::int64_t kBlock = Vectors * kLanes;
  std::array<double, kBlock> totals{};
  while (end - values >= kBlock) {
    Vector sums[Vectors];
    for (Vector& sum : sums) {
      sum = hn::Zero(Floats());
    }
    for (auto left = std::min(kSquaresInSum, (end - values) / kBlock); left > 0; --left) {
      for (Vector& sum : sums) {
        const Vector next = hn::LoadU(Floats(), values);
        sum = hn::MulAdd(next, next, sum);
        values += kLanes;
      }
    }
    HWY_ALIGN float lanes[kBlock];
    for (int i = 0; i < Vectors; ++i) {
      hn::Store(sums[i], Floats(), lanes + i * kLanes);
    }
    for (std::int64_t i = 0; i < kBlock; ++i) {
      totals[i] += lanes[i];
    }
  }
  return std::reduce(totals.begin(), totals.end());
}

double sum_of_squares(const float* values, std::int64_t count) {
  const float* const end = values + count;
  double total = count >= 32 * kLanes ? sum_of_blocks<4>(values, end) : 0;
  total += sum_of_blocks<1>(values, end);
  for (; values < end; ++values) {
    total += *values * *values;
  }
  return total;
}

void write_squared_norms(const FloatRows& rows, double* squares) {
  for (std::int64_t row = 0; row < rows.count; ++row) {
    squares[row] = sum_of_squares(rows.data + row * rows.stride, rows.width);
  }
}

}  // namespace
}  // namespace shoal::clipping::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::clipping {

HWY_EXPORT(write_squared_norms);

void write_squared_norms(const FloatRows& rows, double* squares) {
  HWY_DYNAMIC_DISPATCH(write_squared_norms)(rows, squares);
}

}  // namespace shoal::clipping
#endif
