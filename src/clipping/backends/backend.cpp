#include "src/clipping/backends/backend.h"

#include <ATen/ATen.h>

#include "src/clipping/types.h"

namespace shoal::clipping {

at::Tensor per_example(const at::Tensor& weights, const at::Tensor& tensor) {
  Shape shape(tensor.dim(), 1);
  shape[0] = weights.numel();
  return light_reshape(weights, shape);
}

const at::Tensor& Weights::in_bfloat16_parts() const {
  if (!parts_.defined()) {
    const at::Tensor high = values_.to(at::kBFloat16);
    const at::Tensor rest = values_ - high;
    const at::Tensor middle = rest.to(at::kBFloat16);
    parts_ = at::stack({high, middle, (rest - middle).to(at::kBFloat16)});
  }
  return parts_;
}

at::Tensor Products::operand(const at::Tensor& factor) const {
  if (!round_float32 || factor.scalar_type() != at::kFloat) {
    return factor;
  }
  // TF32 lacks the last 13 bits. Cutting them off keeps NaN and infinity as they are.
  return factor.view(at::kInt).bitwise_and(-(1 << 13)).view(at::kFloat);
}

}  // namespace shoal::clipping
