#pragma once

// Products of bf16 tensors with a float32 result. The operands' last dimension is contiguous.

#include <ATen/core/Tensor.h>

#include "src/compat/widening_products.h"

namespace shoal::clipping {

// The processor's own needs compat::has_bfloat16_tiles(). Tests give one that runs anywhere.
using MultiplyTile = void (*)(const compat::TileProduct&);

// [B, T, S]: the inner products of the rows of [B, T, width] and [B, S, width].
at::Tensor bfloat16_inner_products(const at::Tensor& first, const at::Tensor& second,
                                   MultiplyTile multiply = compat::multiply_tile);

// target += first^T @ second, of [K, m] and [K, n]. The rows of `target` are contiguous.
void add_bfloat16_product(const at::Tensor& target, const at::Tensor& first,
                          const at::Tensor& second, MultiplyTile multiply = compat::multiply_tile);

}  // namespace shoal::clipping
