#pragma once

// |sum_t a_t x g_t|^2 = sum_ts (a_t . a_s)(g_t . g_s): a norm without the gradient itself.

#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// [B, T, T]: the inner products of the rows of [B, T, width], in at least float32.
at::Tensor gram_matrices(const at::Tensor& rows);

// The sum of all products of `first` and `second`, which are [B, ...] and hold inner products.
// They can cancel, which the result's error shows.
SquaredNorms sum_of_products(const at::Tensor& first, const at::Tensor& second,
                             at::ScalarType computed_in);

}  // namespace shoal::clipping
