#include "src/clipping/terms/late_convolution.h"

#include <ATen/ATen.h>

#include "src/clipping/backends/cpu/float_products.h"

namespace shoal::clipping {

void LateConvolution::sum_ahead(const std::vector<LateConvolution*>& terms, WeighExample foresee) {
  std::vector<ConvolvedBatch> batches;
  for (LateConvolution* term : terms) {
    const std::int64_t examples = batches.emplace_back(term->batch()).runs.examples();
    term->foreseen_weights_ = at::empty({examples}, at::kFloat);
  }
  const Tensors sums =
      weighted_convolution_gradients(batches, [&](auto example, auto squares, auto weights) {
        foresee(example, squares, weights);
        for (std::size_t i = 0; i < terms.size(); ++i) {
          *values_at(terms[i]->foreseen_weights_, example) = weights[i];
        }
      });
  for (std::size_t i = 0; i < terms.size(); ++i) {
    terms[i]->sum_ = sums[i];
  }
}

void LateConvolution::add_squared_norms(NormTally& /*tally*/) {
  TORCH_INTERNAL_ASSERT(false, "a late term is measured by sum_ahead()");
}

void LateConvolution::add_weighted(const Backend& /*backend*/, const at::Tensor& target,
                                   const Weights* weights) const {
  const at::Tensor factors = weights->values().to(at::kFloat);
  if (sum_.defined() && factors.equal(foreseen_weights_)) {
    target.add_(sum_);
    return;
  }
  target.add_(weighted_convolution_gradients({batch()}, [&](auto example, auto, auto weight) {
    weight[0] = *values_at(factors, example);
  })[0]);
}

void LateConvolution::erase(const at::Tensor& examples) {
  ConvolutionTerm::erase(examples);
  sum_.reset();
}

}  // namespace shoal::clipping
