#pragma once

#include <vector>

#include "src/clipping/backends/cpu/convolutions.h"
#include "src/clipping/terms/convolution.h"

namespace shoal::clipping {

// A convolution whose gradients are formed after all other norms are known. Each example's weight
// then follows at once, so its gradient need be neither kept nor formed twice.
class LateConvolution final : public ConvolutionTerm {
 public:
  using ConvolutionTerm::ConvolutionTerm;

  // Forms the gradients of all these terms, and sums them with the weights that `foresee` expects
  // them to get. That call is the only way to their norms.
  static void sum_ahead(const std::vector<LateConvolution*>& terms, WeighExample foresee);

  void add_squared_norms(NormTally& tally) override;
  void add_weighted(const Backend& backend, const at::Tensor& target,
                    const Weights* weights) const override;
  void erase(const at::Tensor& examples) override;

 private:
  // From sum_ahead(). The sum is used only if the weights turn out to be those foreseen.
  at::Tensor foreseen_weights_;
  at::Tensor sum_;
};

}  // namespace shoal::clipping
