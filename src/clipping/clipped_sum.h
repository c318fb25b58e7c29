#pragma once

#include <vector>

#include "src/clipping/bounds.h"
#include "src/clipping/example_gradients.h"

namespace shoal::clipping {

// Scales examples' gradients to their bounds, and adds them to the flat sum. An example whose loss
// or gradient is not finite adds nothing, and its norm is NaN.
class ClippedSum {
 public:
  ClippedSum(const Slots& slots, const Bounds& bounds, at::Tensor sum);

  // One gradient for each slot, undefined where it is zero. Returns the norm.
  double add_example(Tensors gradients, const at::Tensor& loss) const;
  // Returns each example's norm.
  std::vector<double> add_batch(std::vector<Part> parts, const at::Tensor& losses) const;

 private:
  // [value or error, group, example], on the CPU.
  at::Tensor gather_norms(const std::vector<SquaredNorms>& by_group, std::int64_t examples) const;
  std::vector<double> squared_norms_by_group(const Tensors& gradients) const;
  Tensors in_double(const std::vector<Part>& parts, std::int64_t example) const;
  void add_votes(double votes) const;

  const Slots& slots_;
  const Bounds& bounds_;
  at::Tensor sum_;
};

}  // namespace shoal::clipping
