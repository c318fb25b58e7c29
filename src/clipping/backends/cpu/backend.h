#pragma once

#include "src/clipping/backends/device.h"

namespace shoal::clipping {

// The CPU's own kernels. Where none suits, it does as a device would.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(bool takes_bfloat16);

  at::Tensor squared_row_norms(const at::Tensor& rows) const override;
  InnerProducts inner_products(const at::Tensor& first, const at::Tensor& second) const override;
  at::Tensor sums_of_products(const at::Tensor& first, const at::Tensor& second) const override;
  std::optional<SumsOfProducts> gram_sums(const at::Tensor& first,
                                          const at::Tensor& second) const override;
  at::Tensor products_of_examples(const at::Tensor& first, const at::Tensor& second) const override;
  at::Tensor products_of_runs(const at::Tensor& first, const at::Tensor& second,
                              const Runs& runs) const override;
  SumsOfProducts gram_sums_of_runs(const at::Tensor& first, const at::Tensor& second,
                                   const Runs& runs) const override;
  at::Tensor scaled(const at::Tensor& operand, const at::Tensor& weights) const override;
  void add_product(const at::Tensor& target, const at::Tensor& first,
                   const at::Tensor& second) const override;
  void add_weighted_products(const at::Tensor& target, const at::Tensor& first,
                             const at::Tensor& second, const at::Tensor& weights) const override;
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
  bool suits_tiles(const at::Tensor& operand) const {
    return products().are_coarse_for(operand.scalar_type());
  }

  DeviceBackend portable_{Products{}};
};

}  // namespace shoal::clipping
