#pragma once

// Each example's gradient of a convolution's weight, by the CPU's own kernels, in float32.

#include <c10/util/FunctionRef.h>

#include <span>
#include <vector>

#include "src/clipping/backends/backend.h"

namespace shoal::clipping {

enum class ConvolutionMethod {
  // One product for each example, whose result goes to memory and comes back for the sum.
  keep_gradients,
  // That product last of all, when the rest of the example's norm is known. Its result goes from
  // the cache into the sum.
  late_gradients,
  // Two Gram matrices for the norm, and one product over the batch for the sum.
  grams,
};
// The fastest. With `spares_memory`, keeping the gradients must be clearly so.
ConvolutionMethod choose_method(const ConvolvedBatch& batch, bool spares_memory, bool may_wait);

// Straight from the images, with each norm taken while its gradient is in the cache.
ExampleGradients convolution_gradients_by_kernel(const ConvolvedBatch& batch);

// Gets the squared norms of one example's gradients, and writes a weight for each. Several threads
// call it at once.
using WeighExample = c10::function_ref<void(std::int64_t example, std::span<const double> squares,
                                            std::span<float> weights)>;
// For each batch, the sum of its examples' weighted gradients. It holds one example's at a time,
// and forms them in the very same way in every call.
Tensors weighted_convolution_gradients(const std::vector<ConvolvedBatch>& batches,
                                       WeighExample weigh);

// These do without the gradients, for a convolution of one group.
SumsOfProducts convolution_gram_sums(const ConvolvedBatch& batch);
void add_weighted_convolutions(const at::Tensor& target, const ConvolvedBatch& batch,
                               const Weights& weights);
// In multiplications. It is infinite where they cannot be used.
double cost_of_convolution_grams(const ConvolvedBatch& batch);

}  // namespace shoal::clipping
