#pragma once

#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// The gradients of a convolution's weight, from its inputs and the gradients of its outputs.
class ConvolutionTerm : public Term {
 public:
  explicit ConvolutionTerm(ConvolvedBatch batch) : batch_(std::move(batch)) {}

  Shape shape() const override { return batch_.convolution.weight; }
  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override;
  // The same gradients as a LateConvolution, if that is their cheapest form. Otherwise null.
  TermPtr put_off(const Backend& backend) const;
  TermPtr settle(const Backend& backend) override;

  // Only a term that the CPU's kernels measure by Gram matrices is left unsettled.
  void add_squared_norms(NormTally& tally) override;
  void add_weighted(const Backend& backend, const at::Tensor& target,
                    const Weights* weights) const override;
  void erase(const at::Tensor& examples) override;

 protected:
  const ConvolvedBatch& batch() const { return batch_; }

 private:
  ConvolvedBatch batch_;
};

}  // namespace shoal::clipping
