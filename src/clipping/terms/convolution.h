#pragma once

#include "src/clipping/terms/term.h"

namespace shoal::clipping {

struct Convolution {
  // [out channels, in channels / groups, *kernel]
  Shape weight;
  Shape stride;
  Shape padding;
  Shape dilation;
  std::int64_t groups = 1;
};

// The gradients of a convolution's weight, from its inputs [B, images, channels, ...] and the
// gradients of its outputs [B, images, channels, ...]. An example may have several images.
TermPtr convolution_term(const at::Tensor& images, const at::Tensor& responses,
                         Convolution convolution);

}  // namespace shoal::clipping
