#include "src/compat/sparse.h"

#include "src/compat/device.h"

namespace shoal::compat {

bool is_sparse(const at::Tensor& tensor) {
  return (tensor.layout() == at::kSparse || tensor.layout() == at::kSparseCsr) && tensor.dim() > 0;
}

bool is_sparse_matrix(const at::Tensor& tensor) {
  return is_sparse(tensor) && tensor.dim() == 2 && tensor.dense_dim() == 0;
}

SparseParts parts_of(const at::Tensor& tensor) {
  if (tensor.is_sparse()) {
    return {tensor._values(), tensor._indices()};
  }
  return {tensor.values(), tensor.col_indices(), tensor.crow_indices()};
}

SparseEntries entries_of(const at::Tensor& matrix) {
  const at::Tensor listed = matrix.is_sparse() ? matrix : matrix.to_sparse(at::kSparse);
  TORCH_CHECK(is_sparse_matrix(listed), "A sparse operand must have two sparse dimensions");
  const at::Tensor places = listed._indices();
  return {integers_of(places[0]), integers_of(places[1]), listed._values()};
}

}  // namespace shoal::compat
