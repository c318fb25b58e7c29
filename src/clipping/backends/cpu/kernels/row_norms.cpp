#include <algorithm>
#include <array>
#include <numeric>

#include "src/clipping/backends/cpu/kernels/kernels.h"

namespace shoal::clipping {
namespace {

constexpr std::int64_t kSums = 16;
constexpr std::int64_t kSquaresInSum = 16;

// The compiler vectorises this on every processor.
double sum_of_squares(const float* values, std::int64_t count) {
  const float* const end = values + count;
  std::array<double, kSums> totals{};
  while (end - values >= kSums) {
    std::array<float, kSums> sums{};
    for (auto left = std::min(kSquaresInSum, (end - values) / kSums); left > 0; --left) {
      for (float& sum : sums) {
        sum += *values * *values;
        ++values;
      }
    }
    std::ranges::transform(totals, sums, totals.begin(), std::plus());
  }
  double total = std::reduce(totals.begin(), totals.end());
  for (; values < end; ++values) {
    total += *values * *values;
  }
  return total;
}

}  // namespace

void write_squared_norms(const FloatRows& rows, double* squares) {
  for (std::int64_t row = 0; row < rows.count; ++row) {
    squares[row] = sum_of_squares(rows.data + row * rows.stride, rows.width);
  }
}

}  // namespace shoal::clipping
