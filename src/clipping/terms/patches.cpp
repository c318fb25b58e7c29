#include "src/clipping/terms/patches.h"

#include <ATen/ATen.h>

#include "src/clipping/terms/gram.h"

namespace shoal::clipping {

Patches::Patches(const Convolution& convolution, const at::Tensor& images, at::IntArrayRef places)
    : convolution_(convolution), images_(images), places_(places) {}

at::Tensor Patches::padded() const {
  Shape pad;
  for (auto side = convolution_.padding.rbegin(); side != convolution_.padding.rend(); ++side) {
    pad.append(2, *side);
  }
  return at::constant_pad_nd(images_, pad).contiguous();
}

at::Tensor Patches::windows(const at::Tensor& padded) const {
  Shape sizes{padded.size(0), padded.size(1)};
  Shape strides{padded.stride(0), padded.stride(1)};
  for (std::int64_t dim = 0; dim < std::ssize(places_); ++dim) {
    sizes.push_back(convolution_.weight[dim + 2]);
    strides.push_back(padded.stride(dim + 2) * convolution_.dilation[dim]);
  }
  for (std::int64_t dim = 0; dim < std::ssize(places_); ++dim) {
    sizes.push_back(places_[dim]);
    strides.push_back(padded.stride(dim + 2) * convolution_.stride[dim]);
  }
  return padded.as_strided(sizes, strides);
}

at::Tensor Patches::unfolded() const {
  return windows(padded()).reshape({images_.size(0), -1, c10::multiply_integers(places_)});
}

at::Tensor Patches::weight_gradients(const at::Tensor& responses) const {
  const std::int64_t groups = convolution_.groups;
  return at::matmul(responses.unflatten(1, {groups, -1}),
                    unfolded().unflatten(1, {groups, -1}).mT());
}

at::Tensor Patches::grams() const {
  return gram_matrices(unfolded().mT());
}

}  // namespace shoal::clipping
