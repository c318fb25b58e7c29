#pragma once

#include "src/clipping/terms/product.h"
#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// See lookup_term. Its memory goes with the tokens, never with the table.
class LookupTerm final : public Term {
 public:
  // `indices` is [B, T], and `rows` [B, T, ...].
  LookupTerm(const at::Tensor& indices, const at::Tensor& rows, Shape table, std::int64_t padding);

  Shape shape() const override { return table_; }
  at::Tensor dense(std::int64_t first, std::int64_t count, at::ScalarType type) const override;
  SquaredNorms squared_norms() const override { return {squared_row_norms(rows_)}; }
  void add_weighted(const at::Tensor& target, const at::Tensor& weights) const override;
  void erase(const at::Tensor& examples) override;

  // For each example, the inner product with another gradient of the same table.
  SquaredNorms inner_products(const ProductTerm& other) const;

  const at::Tensor& indices() const { return indices_; }
  const at::Tensor& rows() const { return rows_; }

 private:
  Shape table_;
  // Where an example has an index several times, one row holds their sum, and the rest are zero.
  at::Tensor indices_;
  at::Tensor rows_;
};

}  // namespace shoal::clipping
