#pragma once

// One product of float32 tensors over a whole batch, by the CPU's own kernel.

#include <ATen/core/Tensor.h>

namespace shoal::clipping {

// target += (first * factors)^T @ second, of [K, m], [K, n] and the contiguous [K, 1], which may be
// left out. The rows of `target` are contiguous.
void add_float_product(const at::Tensor& target, const at::Tensor& first, const at::Tensor& second,
                       const at::Tensor& factors = {});
// Whether that is faster than LibTorch's own. Here `second` may also be [B, T, n].
bool float_product_beats_blas(const at::Tensor& target, const at::Tensor& second);

}  // namespace shoal::clipping
