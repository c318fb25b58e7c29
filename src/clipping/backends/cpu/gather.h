#pragma once

#include <ATen/core/Tensor.h>

namespace shoal::clipping {

// [N, rows, columns]: a copy of `view`, which is [N, ...], with its `row_dims` dimensions after the
// first as the rows, and the rest as the columns. It is stored by rows or by columns, whichever has
// the longer runs in `view`, unless `by_columns`. This is much faster than reshape().
at::Tensor gather_on_cpu(const at::Tensor& view, std::int64_t row_dims, bool by_columns = false);

}  // namespace shoal::clipping
