#pragma once

// Runs the kernels on tensors.

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>

#include <cstdint>

#include "src/clipping/backends/cpu/kernels.h"
#include "src/compat/parallel.h"

namespace shoal::clipping {

// The start of tensor[index], for float32 on the CPU.
inline float* floats_of(const at::Tensor& tensor, std::int64_t index) {
  return static_cast<float*>(tensor.data_ptr()) + index * tensor.stride(0);
}

inline FloatRows rows_of(const at::Tensor& matrices, std::int64_t index) {
  return {floats_of(matrices, index), matrices.size(1), matrices.size(2), matrices.stride(1)};
}

}  // namespace shoal::clipping
