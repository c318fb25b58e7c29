#pragma once

#include <memory>
#include <vector>

#include "src/clipping/types.h"

namespace shoal::clipping {

// For each example, in double.
struct SquaredNorms {
  at::Tensor value;
  // How far rounding may have moved `value`. Undefined where it comes from the very numbers that
  // are added to the sum.
  at::Tensor error;

  void add(const SquaredNorms& other);
};

// Of each row of a tensor of any rank, to a few parts in ten million, however long the rows are.
at::Tensor squared_row_norms(const at::Tensor& rows);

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
  virtual at::Tensor dense(std::int64_t first, std::int64_t count, at::ScalarType type) const = 0;
  virtual SquaredNorms squared_norms() const = 0;
  // Adds the sum of weights[i] * gradient i. `weights` has the target's type and device.
  virtual void add_weighted(const at::Tensor& target, const at::Tensor& weights) const = 0;
  // Makes these examples' gradients zero. A weight of zero would not do for NaN.
  virtual void erase(const at::Tensor& examples) = 0;

  // Whether the norms and the sum are cheaper from dense(). If so, they are not asked of this term.
  virtual bool prefers_dense() const { return false; }
};

// `gradients` is [B, *shape].
TermPtr dense_term(const at::Tensor& gradients);
// Gradient i is first[i]^T @ second[i], of [B, tokens, m] and [B, tokens, n].
TermPtr product_term(const at::Tensor& first, const at::Tensor& second);
// Gradient i has rows[i, t] added at row indices[i, t] of a table, unless that row is `padding`.
// There may be any number of token dimensions.
TermPtr lookup_term(const at::Tensor& indices, const at::Tensor& rows, const Shape& table,
                    std::int64_t padding);

// `weights`, shaped to scale the examples of `tensor`.
at::Tensor per_example(const at::Tensor& weights, const at::Tensor& tensor);

}  // namespace shoal::clipping
