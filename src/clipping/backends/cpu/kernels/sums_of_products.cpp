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

template <typename Value>
ProductTotals totals_of(const Value* first, const Value* second, std::int64_t count) {
  const hn::ScalableTag<Value> tag;
  constexpr auto kValues = static_cast<std::int64_t>(hn::MaxLanes(hn::ScalableTag<Value>()));
  ProductTotals totals;
  auto largest_first = hn::Zero(tag);
  auto largest_second = hn::Zero(tag);
  std::int64_t i = 0;
  while (count - i >= kValues) {
    auto sum = hn::Zero(tag);
    auto mass = hn::Zero(tag);
    for (auto left = std::min(kProductsInSum, (count - i) / kValues); left > 0; --left) {
      const auto one = hn::LoadU(tag, first + i);
      const auto other = hn::LoadU(tag, second + i);
      sum = hn::MulAdd(one, other, sum);
      mass = hn::MulAdd(hn::Abs(one), hn::Abs(other), mass);
      largest_first = hn::Max(largest_first, hn::Abs(one));
      largest_second = hn::Max(largest_second, hn::Abs(other));
      i += kValues;
    }
    totals.sum += hn::GetLane(hn::SumOfLanes(tag, sum));
    totals.mass += hn::GetLane(hn::SumOfLanes(tag, mass));
  }
  Value most_first = hn::GetLane(hn::MaxOfLanes(tag, largest_first));
  Value most_second = hn::GetLane(hn::MaxOfLanes(tag, largest_second));
  for (; i < count; ++i) {
    totals.sum += first[i] * second[i];
    totals.mass += std::abs(first[i] * second[i]);
    most_first = std::max(most_first, std::abs(first[i]));
    most_second = std::max(most_second, std::abs(second[i]));
  }
  totals.largest = double{most_first} + most_second;
  return totals;
}

ProductTotals sums_of_floats(const float* first, const float* second, std::int64_t count) {
  return totals_of(first, second, count);
}

ProductTotals sums_of_doubles(const double* first, const double* second, std::int64_t count) {
  return totals_of(first, second, count);
}

}  // namespace
}  // namespace shoal::clipping::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::clipping {

HWY_EXPORT(sums_of_floats);
HWY_EXPORT(sums_of_doubles);

ProductTotals sums_of_products(const double* first, const double* second, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sums_of_doubles)(first, second, count);
}

ProductTotals sums_of_products(const float* first, const float* second, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sums_of_floats)(first, second, count);
}

}  // namespace shoal::clipping
#endif
