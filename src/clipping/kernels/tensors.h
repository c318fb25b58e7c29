#pragma once

// Runs the kernels on tensors.

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/arange.h>

#include <cstdint>

#include "src/clipping/kernels/kernels.h"

namespace shoal::clipping {

// The start of tensor[index], for float32 on the CPU.
inline float* floats_of(const at::Tensor& tensor, std::int64_t index) {
  return static_cast<float*>(tensor.data_ptr()) + index * tensor.stride(0);
}

inline FloatRows rows_of(const at::Tensor& matrices, std::int64_t index) {
  return {floats_of(matrices, index), matrices.size(1), matrices.size(2), matrices.stride(1)};
}

// Calls visit(begin, end) for parts of [0, count), on LibTorch's threads. at::parallel_for would be
// serial here: it is a template, and this code is built without OpenMP.
template <typename Visit>
void in_parallel(std::int64_t count, std::int64_t grain, const Visit& visit) {
  at::Tensor numbers = at::arange(count, at::kLong);
  const auto visit_numbers = [&](char** data, const std::int64_t* /*strides*/, std::int64_t size) {
    const std::int64_t begin = *reinterpret_cast<const std::int64_t*>(*data);
    visit(begin, begin + size);
  };
  at::TensorIterator::nullary_op(numbers).for_each(visit_numbers, grain);
}

}  // namespace shoal::clipping
