#pragma once

#include "src/clipping/terms/combine.h"

namespace shoal::clipping {

// Any uses of parts of one tensor, which may overlap. Where they are large, they are formed again
// for each example whenever they are needed.
class SumTerm final : public Term {
 public:
  // `like` gives the device and the precision.
  SumTerm(std::vector<Use> uses, Shape shape, std::int64_t examples, const at::Tensor& like);

  Shape shape() const override { return shape_; }
  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override;
  TermPtr settle(const Backend& backend) override;
  void add_squared_norms(NormTally& tally) override;
  void add_weighted(const Backend& backend, const at::Tensor& target,
                    const Weights* weights) const override;
  void erase(const at::Tensor& examples) override;

  const std::vector<Use>& uses() const { return uses_; }

 private:
  std::vector<Use> uses_;
  Shape shape_;
  at::Device device_;
  at::ScalarType type_;
  std::int64_t examples_;
};

// For a stack of matrices of this `shape`, from the term of each. Null stands for zero.
TermPtr stacked_term(const Terms& matrices, const Shape& shape, std::int64_t examples,
                     const at::Tensor& like);
// Replaces each use of such a stack by those of its matrices.
std::vector<Use> unstacked(std::vector<Use> uses);

}  // namespace shoal::clipping
