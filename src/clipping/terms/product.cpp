#include "src/clipping/terms/product.h"

#include <ATen/ATen.h>

#include "src/clipping/graph/operation.h"
#include "src/clipping/terms/gram.h"

namespace shoal::clipping {

ProductTerm::ProductTerm(at::Tensor first, at::Tensor second)
    : first_(std::move(first)), second_(std::move(second)) {}

at::Tensor ProductTerm::dense(std::int64_t first, std::int64_t count, at::ScalarType type) const {
  return at::bmm(first_.narrow(0, first, count).to(type).mT(),
                 second_.narrow(0, first, count).to(type));
}

SquaredNorms ProductTerm::squared_norms() const {
  return sum_of_products(gram_matrices(first_), gram_matrices(second_), wide_type(first_));
}

void ProductTerm::add_weighted(const at::Tensor& target, const at::Tensor& weights) const {
  const bool scale_first = first_.size(2) < second_.size(2);
  const auto tokens = [&](const at::Tensor& factor, bool scaled) {
    const at::Tensor wide = factor.to(target.scalar_type());
    return (scaled ? wide * per_example(weights, wide) : wide).flatten(0, 1);
  };
  target.addmm_(tokens(first_, scale_first).t(), tokens(second_, !scale_first));
}

void ProductTerm::erase(const at::Tensor& examples) {
  first_ = first_.index_fill(0, examples, 0);
  second_ = second_.index_fill(0, examples, 0);
}

bool ProductTerm::prefers_dense() const {
  const std::int64_t rows = first_.size(2);
  const std::int64_t columns = second_.size(2);
  // The gradients then take no more memory than their factors, and no product beyond the one that
  // plain training needs.
  return rows * columns <= first_.size(1) * (rows + columns);
}

TermPtr product_term(const at::Tensor& first, const at::Tensor& second) {
  return std::make_shared<ProductTerm>(first, second);
}

}  // namespace shoal::clipping
