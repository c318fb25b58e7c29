#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace shoal::compat {

// Of at least one dimension.
bool is_sparse(const at::Tensor& tensor);
// Whether it is a matrix of single numbers in the layout COO or CSR.
bool is_sparse_matrix(const at::Tensor& tensor);

// The stored entries of such a matrix. A place may appear several times.
struct SparseEntries {
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> columns;
  // On the matrix's device.
  at::Tensor values;
};
SparseEntries entries_of(const at::Tensor& matrix);

// The dense tensors whose memory a sparse one has.
struct SparseParts {
  at::Tensor values;
  // Its last dimension has the entries.
  at::Tensor places;
  // Of a compressed layout.
  at::Tensor starts;
};
SparseParts parts_of(const at::Tensor& tensor);

}  // namespace shoal::compat
