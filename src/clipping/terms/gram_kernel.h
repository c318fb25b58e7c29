#pragma once

// BLAS has no batched symmetric product, so bmm does twice the work that a Gram matrix needs.

#include <cstdint>

namespace shoal::clipping {

struct FloatRows {
  const float* data;
  std::int64_t count;
  std::int64_t width;
  // From one row to the next.
  std::int64_t stride;
};

// Writes the inner products of `rows` to the count x count matrix `gram`. It sums at most 1024
// products in float32, and those sums in double.
using GramKernel = void (*)(const FloatRows& rows, double* gram);

// The kernel for this processor, or null if it has none.
GramKernel gram_kernel();

}  // namespace shoal::clipping
