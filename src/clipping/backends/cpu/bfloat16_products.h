#pragma once

// Products of bf16 tensors with a float32 result. They need compat::has_bfloat16_tiles(), and
// operands whose last dimension is contiguous.

#include <ATen/core/Tensor.h>

namespace shoal::clipping {

// [B, T, S]: the inner products of the rows of [B, T, width] and [B, S, width].
at::Tensor bfloat16_inner_products(const at::Tensor& first, const at::Tensor& second);

// target += first^T @ second, of [K, m] and [K, n]. The rows of `target` are contiguous.
void add_bfloat16_product(const at::Tensor& target, const at::Tensor& first,
                          const at::Tensor& second);

}  // namespace shoal::clipping
