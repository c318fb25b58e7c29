#pragma once

#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// See product_term.
class ProductTerm final : public Term {
 public:
  ProductTerm(at::Tensor first, at::Tensor second);

  Shape shape() const override { return {first_.size(2), second_.size(2)}; }
  at::Tensor dense(std::int64_t first, std::int64_t count, at::ScalarType type) const override;
  SquaredNorms squared_norms() const override;
  void add_weighted(const at::Tensor& target, const at::Tensor& weights) const override;
  void erase(const at::Tensor& examples) override;
  bool prefers_dense() const override;

  const at::Tensor& first() const { return first_; }
  const at::Tensor& second() const { return second_; }

 private:
  at::Tensor first_;
  at::Tensor second_;
};

}  // namespace shoal::clipping
