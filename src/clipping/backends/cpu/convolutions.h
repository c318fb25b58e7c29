#pragma once

// Each example's gradient of a convolution's weight, by the CPU's own kernels, in float32.

#include "src/clipping/backends/backend.h"

namespace shoal::clipping {

enum class ConvolutionMethod {
  // One product for each example, whose result goes to memory and comes back for the sum.
  keep_gradients,
  // That product twice, for the norm and for the sum, and nothing leaves the cache.
  recompute_gradients,
  // Two Gram matrices for the norm, and one product over the batch for the sum.
  grams,
};
// The fastest. With `spares_memory`, keeping the gradients must be clearly so.
ConvolutionMethod choose_method(const ConvolvedBatch& batch, bool spares_memory);

// Straight from the images, with each norm taken while its gradient is in the cache.
ExampleGradients convolution_gradients_by_kernel(const ConvolvedBatch& batch);

// These two form each gradient in the very same way, and drop it.
at::Tensor squared_norms_of_convolutions(const ConvolvedBatch& batch);
void add_recomputed_convolutions(const at::Tensor& target, const ConvolvedBatch& batch,
                                 const Weights& weights);

// These do without the gradients, for a convolution of one group.
SumsOfProducts convolution_gram_sums(const ConvolvedBatch& batch);
void add_weighted_convolutions(const at::Tensor& target, const ConvolvedBatch& batch,
                               const Weights& weights);
// In multiplications. It is infinite where they cannot be used.
double cost_of_convolution_grams(const ConvolvedBatch& batch);

}  // namespace shoal::clipping
