#pragma once

#include "src/clipping/backends/runs.h"
#include "src/clipping/terms/product.h"

namespace shoal::clipping {

// A product whose examples have any numbers of rows. Gradient i is first[run i]^T @ second[run i],
// of [rows, m] and [rows, n].
class RaggedProductTerm final : public Term {
 public:
  RaggedProductTerm(const at::Tensor& first, const at::Tensor& second, Runs runs);

  Shape shape() const override { return {first_.size(1), second_.size(1)}; }
  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override;
  TermPtr transposed() const override;
  TermPtr settle(const Backend& backend) override;
  void add_squared_norms(NormTally& tally) override;
  SumsOfProducts inner_products_with(const Backend& backend, const at::Tensor& direction,
                                     std::int64_t examples) const override;
  void add_weighted(const Backend& backend, const at::Tensor& target,
                    const Weights* weights) const override;
  void erase(const at::Tensor& examples) override;
  bool is_coarse(const Backend& backend) const override;
  void scale(const Backend& backend, const at::Tensor& weights) override;

  // What settle() does to a term that stays a product.
  void prepare_for_grams(const Backend& backend);

  const at::Tensor& first() const { return first_; }
  const at::Tensor& second() const { return second_; }
  const Runs& runs() const { return runs_; }

 private:
  at::Tensor of_rows(const at::Tensor& weights) const;
  void shorten_long_runs(const Backend& backend);

  at::Tensor first_;
  at::Tensor second_;
  Runs runs_;
};

TermPtr ragged_product_term(const at::Tensor& first, const at::Tensor& second, Runs runs);
TermPtr as_ragged(const ProductTerm& product);
// The sum of terms of one shape.
TermPtr joined(const std::vector<const RaggedProductTerm*>& terms);

}  // namespace shoal::clipping
