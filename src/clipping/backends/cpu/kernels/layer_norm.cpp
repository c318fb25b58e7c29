#include "src/clipping/backends/cpu/kernels/kernels.h"

namespace shoal::clipping {

// The compiler vectorises this on every processor.
void add_layer_norm_gradients(const FloatRows& gradient, const float* input, const float* means,
                              const float* inverse_deviations, float* __restrict scale,
                              float* __restrict shift) {
  for (std::int64_t row = 0; row < gradient.count; ++row) {
    const float* const gradients = gradient.data + row * gradient.stride;
    const float* const inputs = input + row * gradient.stride;
    const float mean = means[row];
    const float inverse_deviation = inverse_deviations[row];
    for (std::int64_t i = 0; i < gradient.width; ++i) {
      scale[i] += (inputs[i] - mean) * inverse_deviation * gradients[i];
      shift[i] += gradients[i];
    }
  }
}

}  // namespace shoal::clipping
