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

// A convolution's input as the matrices that its weight multiplies.
class Patches {
 public:
  // `images` is [N, channels, ...]; `places` is the spatial shape of the output.
  Patches(const Convolution& convolution, const at::Tensor& images, at::IntArrayRef places);

  // [N, channels * kernel, places]
  at::Tensor unfolded() const;
  // [N, groups, out channels / groups, in channels / groups * kernel]: the weight's gradient from
  // each image, given `responses` of [N, out channels, places].
  at::Tensor weight_gradients(const at::Tensor& responses) const;
  // [N, places, places]: the inner products of each image's patches.
  at::Tensor grams() const;

 private:
  at::Tensor padded() const;
  // A view of `padded` as [N, channels, *kernel, *places].
  at::Tensor windows(const at::Tensor& padded) const;

  const Convolution& convolution_;
  at::Tensor images_;
  Shape places_;
};

}  // namespace shoal::clipping
