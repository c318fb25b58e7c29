#include "src/clipping/backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/clipping/backends/cpu/kernels/normalization.cpp"
#include <hwy/foreach_target.h>

#include "src/clipping/backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::clipping::HWY_NAMESPACE {
namespace {

// The compiler vectorises the first two for each target.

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

void sum_columns(const FloatRows& gradient, const float* input, const float* means,
                 float* __restrict products, float* __restrict sums) {
  for (std::int64_t row = 0; row < gradient.count; ++row) {
    const float* const gradients = gradient.data + row * gradient.stride;
    const float* const inputs = input + row * gradient.stride;
    for (std::int64_t i = 0; i < gradient.width; ++i) {
      products[i] += (inputs[i] - means[i]) * gradients[i];
      sums[i] += gradients[i];
    }
  }
}

void sum_rows(const FloatRows& gradient, const float* input, const float* means, float* products,
              float* sums) {
  const Floats floats;
  for (std::int64_t row = 0; row < gradient.count; ++row) {
    const float* const gradients = gradient.data + row * gradient.stride;
    const float* const inputs = input + row * gradient.stride;
    const Vector mean = hn::Set(floats, means[row]);
    Vector product = hn::Zero(floats);
    Vector sum = hn::Zero(floats);
    std::int64_t i = 0;
    for (; i + kLanes <= gradient.width; i += kLanes) {
      const Vector next = hn::LoadU(floats, gradients + i);
      product = hn::MulAdd(hn::Sub(hn::LoadU(floats, inputs + i), mean), next, product);
      sum = hn::Add(sum, next);
    }
    products[row] += hn::GetLane(hn::SumOfLanes(floats, product));
    sums[row] += hn::GetLane(hn::SumOfLanes(floats, sum));
    for (; i < gradient.width; ++i) {
      products[row] += (inputs[i] - means[row]) * gradients[i];
      sums[row] += gradients[i];
    }
  }
}

void add_channel_sums(const FloatRows& gradient, bool channels_last, const float* input,
                      const float* means, float* products, float* sums) {
  (channels_last ? sum_columns : sum_rows)(gradient, input, means, products, sums);
}

}  // namespace
}  // namespace shoal::clipping::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::clipping {

HWY_EXPORT(add_layer_norm_gradients);
HWY_EXPORT(add_channel_sums);

void add_layer_norm_gradients(const FloatRows& gradient, const float* input, const float* means,
                              const float* inverse_deviations, float* scale, float* shift) {
  HWY_DYNAMIC_DISPATCH(add_layer_norm_gradients)(gradient, input, means, inverse_deviations, scale,
                                                 shift);
}

void add_channel_sums(const FloatRows& gradient, bool channels_last, const float* input,
                      const float* means, float* products, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_channel_sums)(gradient, channels_last, input, means, products, sums);
}

}  // namespace shoal::clipping
#endif
