#pragma once

#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// See lookup_term. Its memory goes with the tokens, never with the table.
class LookupTerm final : public Term {
 public:
  // `indices` is [B, T], and `rows` [B, T, ...].
  LookupTerm(const at::Tensor& indices, const at::Tensor& rows, Shape table, std::int64_t padding);

  Shape shape() const override { return table_; }
  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override;
  void add_squared_norms(NormTally& tally) override { tally.add_rows(rows_); }
  SumsOfProducts inner_products_with(const Backend& backend, const at::Tensor& direction,
                                     std::int64_t examples) const override;
  void add_weighted(const Backend& backend, const at::Tensor& target,
                    const Weights* weights) const override;
  void erase(const at::Tensor& examples) override;
  void scale(const Backend& backend, const at::Tensor& weights) override {
    rows_ = backend.scaled(rows_, weights);
  }

  const at::Tensor& indices() const { return indices_; }
  const at::Tensor& rows() const { return rows_; }
  // With the same rows, rounded.
  void replace_rows(at::Tensor rows) { rows_ = std::move(rows); }

 private:
  Shape table_;
  // Where an example has an index several times, one row holds their sum, and the rest are zero.
  at::Tensor indices_;
  at::Tensor rows_;
};

// The sum of terms of one shape.
TermPtr joined(const std::vector<const LookupTerm*>& terms);

}  // namespace shoal::clipping
