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
  at::Tensor scaled(const at::Tensor& operand, const at::Tensor& weights) const override;
  void add_product(const at::Tensor& target, const at::Tensor& first,
                   const at::Tensor& second) const override;
  at::Tensor weighted_sum(const at::Tensor& rows, const Weights& weights) const override;
  std::pair<at::Tensor, at::Tensor> layer_norm_gradients(const at::Tensor& gradient,
                                                         const at::Tensor& input,
                                                         const at::Tensor& means,
                                                         const at::Tensor& inverse_deviations,
                                                         std::int64_t examples) const override;
  at::Tensor gather_matrices(const at::Tensor& view, std::int64_t row_dims) const override;
  void write_gathered_products(const at::Tensor& left, const at::Tensor& view,
                               std::int64_t row_dims, const at::Tensor& target) const override;
  void in_chunks(std::int64_t count, std::int64_t values_each, VisitChunk visit) const override;

 private:
  bool suits_tiles(const at::Tensor& operand) const {
    return products().are_coarse_for(operand.scalar_type());
  }

  DeviceBackend portable_{Products{}};
};

}  // namespace shoal::clipping
