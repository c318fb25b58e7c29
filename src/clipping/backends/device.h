#pragma once

#include "src/clipping/backends/backend.h"

namespace shoal::clipping {

// Written in ATen's operators alone. It makes the same calls on any device, and none waits.
class DeviceBackend final : public Backend {
 public:
  explicit DeviceBackend(Products products);

  at::Tensor squared_row_norms(const at::Tensor& rows) const override;
  InnerProducts inner_products(const at::Tensor& first, const at::Tensor& second) const override;
  at::Tensor sums_of_products(const at::Tensor& first, const at::Tensor& second) const override;
  at::Tensor scaled(const at::Tensor& operand, const at::Tensor& weights) const override;
  void add_product(const at::Tensor& target, const at::Tensor& first,
                   const at::Tensor& second) const override;
  at::Tensor weighted_sum(const at::Tensor& rows, const Weights& weights) const override;
  std::pair<at::Tensor, at::Tensor> layer_norm_gradients(const at::Tensor& gradient,
                                                         const at::Tensor& input,
                                                         const at::Tensor& means,
                                                         const at::Tensor& inverse_deviations,
                                                         std::int64_t examples) const override;
  std::pair<at::Tensor, at::Tensor> group_norm_gradients(
      const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& means,
      const at::Tensor& inverse_deviations) const override;
  ExampleGradients convolution_gradients(const ConvolvedBatch& batch,
                                         at::ScalarType type) const override;

 private:
  bool takes_as_it_is(const at::Tensor& operand) const {
    return products().gradient_type(operand) == at::kBFloat16;
  }
  InnerProducts coarse_inner_products(const at::Tensor& first, const at::Tensor& second) const;
};

// A coarse inner product is summed in runs of this many terms, so that its error stays small.
inline constexpr std::int64_t kCoarseRun = 4096;
double coarse_error(std::int64_t width);

}  // namespace shoal::clipping
