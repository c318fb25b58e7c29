#include <ATen/ATen.h>

#include "src/clipping/terms/term.h"

namespace shoal::clipping {

at::Tensor DenseTerm::dense(const Backend& /*backend*/, std::int64_t first, std::int64_t count,
                            at::ScalarType type) const {
  return (count == gradients_.size(0) ? gradients_ : gradients_.narrow(0, first, count)).to(type);
}

void DenseTerm::add_squared_norms(NormTally& tally) {
  if (squares_.defined()) {
    tally.add_squares(squares_);
  } else {
    tally.add_rows(gradients_);
  }
}

void DenseTerm::add_weighted(const Backend& backend, const at::Tensor& target,
                             const Weights* weights) const {
  TORCH_INTERNAL_ASSERT(weights != nullptr);
  const std::int64_t examples = gradients_.size(0);
  const std::int64_t size = gradients_.numel() / examples;
  // Each example's values are summed in whatever order they lie.
  const bool is_in_rows = gradients_.is_non_overlapping_and_dense() && gradients_.stride(0) == size;
  const at::Tensor gradients = is_in_rows ? gradients_ : gradients_.contiguous();
  const at::Tensor sum =
      backend.weighted_sum(light_view(gradients, {examples, size}, {size, 1}), *weights);
  target.add_(
      light_reshape(light_view(sum, shape(), gradients.strides().slice(1)), target.sizes()));
}

void DenseTerm::erase(const at::Tensor& examples) {
  gradients_ = gradients_.index_fill(0, examples, 0);
}

TermPtr dense_term(const at::Tensor& gradients, const at::Tensor& squares) {
  return std::make_shared<DenseTerm>(gradients, squares);
}

}  // namespace shoal::clipping
