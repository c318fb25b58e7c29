#include <algorithm>
#include <cmath>

#include "src/clipping/backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/clipping/backends/cpu/kernels/sums_of_products.cpp"
#include <hwy/foreach_target.h>

#include "src/clipping/backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::clipping::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kProductsInSum = 16;

SumsOfProducts sums_of_products(const float* first, const float* second, std::int64_t count) {
  const Floats floats;
  SumsOfProducts totals;
  Vector largest_first = hn::Zero(floats);
  Vector largest_second = hn::Zero(floats);
  std::int64_t i = 0;
  while (count - i >= kLanes) {
    Vector sum = hn::Zero(floats);
    Vector mass = hn::Zero(floats);
    for (auto left = std::min(kProductsInSum, (count - i) / kLanes); left > 0; --left) {
      const Vector one = hn::LoadU(floats, first + i);
      const Vector other = hn::LoadU(floats, second + i);
      sum = hn::MulAdd(one, other, sum);
      mass = hn::MulAdd(hn::Abs(one), hn::Abs(other), mass);
      largest_first = hn::Max(largest_first, hn::Abs(one));
      largest_second = hn::Max(largest_second, hn::Abs(other));
      i += kLanes;
    }
    totals.sum += hn::GetLane(hn::SumOfLanes(floats, sum));
    totals.mass += hn::GetLane(hn::SumOfLanes(floats, mass));
  }
  float most_first = hn::GetLane(hn::MaxOfLanes(floats, largest_first));
  float most_second = hn::GetLane(hn::MaxOfLanes(floats, largest_second));
  for (; i < count; ++i) {
    totals.sum += first[i] * second[i];
    totals.mass += std::abs(first[i] * second[i]);
    most_first = std::max(most_first, std::abs(first[i]));
    most_second = std::max(most_second, std::abs(second[i]));
  }
  totals.largest = double{most_first} + most_second;
  return totals;
}

}  // namespace
}  // namespace shoal::clipping::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::clipping {

HWY_EXPORT(sums_of_products);

SumsOfProducts sums_of_products(const float* first, const float* second, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sums_of_products)(first, second, count);
}

}  // namespace shoal::clipping
#endif
