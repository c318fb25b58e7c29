#pragma once

#include <memory>
#include <vector>

#include "src/clipping/backends/backend.h"
#include "src/clipping/terms/norm_tally.h"
#include "src/clipping/types.h"

namespace shoal::clipping {

class Term;
using TermPtr = std::shared_ptr<Term>;
using Terms = std::vector<TermPtr>;

// Every example's gradient of one tensor, in whatever form is cheapest to hold.
class Term {
 public:
  virtual ~Term() = default;

  // Of one example's gradient.
  virtual Shape shape() const = 0;
  // [count, *shape]: the gradients themselves, computed in `type`. Do not write to it.
  virtual at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                           at::ScalarType type) const = 0;
  // For a matrix: the term of its transpose, if that is as cheap. Otherwise null.
  virtual TermPtr transposed() const { return nullptr; }
  // The same gradients in a form that is cheaper on this back end, perhaps with their dimensions
  // flattened. Or null, and then this term is ready for the calls below.
  virtual TermPtr settle(const Backend& /*backend*/) { return nullptr; }

  virtual void add_squared_norms(NormTally& tally) = 0;
  // Of each gradient with `direction`, which has its shape.
  virtual SumsOfProducts inner_products_with(const Backend& backend, const at::Tensor& direction,
                                             std::int64_t examples) const;
  // Adds the sum of weights[i] * gradient i, or without weights that of the gradients.
  virtual void add_weighted(const Backend& backend, const at::Tensor& target,
                            const Weights* weights) const = 0;
  // Makes these examples' gradients zero. A weight of zero would not do for NaN.
  virtual void erase(const at::Tensor& examples) = 0;

  // Whether weights would be rounded into an operand of a few bits. Such a term is scaled, measured
  // again and then added without weights, so that the bound holds for what is really added.
  virtual bool is_coarse(const Backend& /*backend*/) const { return false; }
  virtual void scale(const Backend& /*backend*/, const at::Tensor& /*weights*/) {
    TORCH_INTERNAL_ASSERT(false, "only a coarse term is scaled");
  }
};

// See dense_term.
class DenseTerm final : public Term {
 public:
  DenseTerm(at::Tensor gradients, at::Tensor squares)
      : gradients_(std::move(gradients)), squares_(std::move(squares)) {}

  Shape shape() const override { return Shape(gradients_.sizes().slice(1)); }
  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override;
  void add_squared_norms(NormTally& tally) override;
  void add_weighted(const Backend& backend, const at::Tensor& target,
                    const Weights* weights) const override;
  void erase(const at::Tensor& examples) override;

  const at::Tensor& gradients() const { return gradients_; }

 private:
  at::Tensor gradients_;
  at::Tensor squares_;
};

// `gradients` is [B, *shape]. `squares` may have their Backend::squared_row_norms.
TermPtr dense_term(const at::Tensor& gradients, const at::Tensor& squares = {});
// Gradient i is first[i]^T @ second[i], of [B, tokens, m] and [B, tokens, n].
TermPtr product_term(const at::Tensor& first, const at::Tensor& second);
// Gradient i has rows[i, t] added at row indices[i, t] of a table, unless that row is `padding`.
// There may be any number of token dimensions.
TermPtr lookup_term(const at::Tensor& indices, const at::Tensor& rows, const Shape& table,
                    std::int64_t padding);

}  // namespace shoal::clipping
