#pragma once

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/arange.h>

#include <cstdint>

namespace shoal::clipping {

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
