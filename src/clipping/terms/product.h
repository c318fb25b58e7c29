#pragma once

#include <optional>

#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// See product_term. Its norm needs no gradient:
// |sum_t a_t x g_t|^2 = sum_ts (a_t . a_s)(g_t . g_s).
class ProductTerm final : public Term {
 public:
  ProductTerm(at::Tensor first, at::Tensor second);

  Shape shape() const override { return {first_.size(2), second_.size(2)}; }
  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override;
  TermPtr transposed() const override { return product_term(second_, first_); }
  TermPtr settle(const Backend& backend) override;
  void add_squared_norms(NormTally& tally) override;
  SumsOfProducts inner_products_with(const Backend& backend, const at::Tensor& direction,
                                     std::int64_t examples) const override;
  void add_weighted(const Backend& backend, const at::Tensor& target,
                    const Weights* weights) const override;
  void erase(const at::Tensor& examples) override;
  bool is_coarse(const Backend& backend) const override;
  void scale(const Backend& backend, const at::Tensor& weights) override;

  const at::Tensor& first() const { return first_; }
  const at::Tensor& second() const { return second_; }

 private:
  bool scales_first(const Backend& backend) const;

  at::Tensor first_;
  at::Tensor second_;
  // Of the factor that is not scaled, from a coarse term's first measurement until its second.
  std::optional<InnerProducts> kept_gram_;
};

// The sum of terms of one shape.
TermPtr joined(const std::vector<const ProductTerm*>& terms);

}  // namespace shoal::clipping
