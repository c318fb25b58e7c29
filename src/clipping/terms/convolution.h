#pragma once

#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// The gradients of a convolution's weight, from its inputs and the gradients of its outputs, both
// [images, channels, ...]. `runs` says which images each example has.
TermPtr convolution_term(const at::Tensor& images, const at::Tensor& responses,
                         Convolution convolution, Runs runs);

}  // namespace shoal::clipping
