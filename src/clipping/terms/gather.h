#pragma once

#include <ATen/core/Tensor.h>

namespace shoal::clipping {

// [N, rows, columns]: a copy of `view`, which is [N, ...], with its `row_dims` dimensions after the
// first as the rows, and the rest as the columns. It is stored by rows or by columns, whichever has
// the longer runs in `view`. On the CPU this is several times faster than reshape().
at::Tensor gather_matrices(const at::Tensor& view, std::int64_t row_dims);

}  // namespace shoal::clipping
