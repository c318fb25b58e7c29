#include <ATen/ATen.h>

#include "src/clipping/terms/term.h"

namespace shoal::clipping {

at::Tensor DenseTerm::dense(const Backend& /*backend*/, std::int64_t first, std::int64_t count,
                            at::ScalarType type) const {
  return (count == gradients_.size(0) ? gradients_ : gradients_.narrow(0, first, count)).to(type);
}

void DenseTerm::add_weighted(const Backend& backend, const at::Tensor& target,
                             const Weights* weights) const {
  TORCH_INTERNAL_ASSERT(weights != nullptr);
  const std::int64_t examples = gradients_.size(0);
  const at::Tensor rows = light_reshape(gradients_, {examples, gradients_.numel() / examples});
  target.add_(light_reshape(backend.weighted_sum(rows, *weights), target.sizes()));
}

void DenseTerm::erase(const at::Tensor& examples) {
  gradients_ = gradients_.index_fill(0, examples, 0);
}

TermPtr dense_term(const at::Tensor& gradients) {
  return std::make_shared<DenseTerm>(gradients);
}

}  // namespace shoal::clipping
