#pragma once

#include "src/clipping/graph/view.h"
#include "src/clipping/types.h"

namespace shoal::clipping {

// An ordinary convolution. It multiplies its weight with a patch of the image at each place.
struct Convolution {
  // [out channels, in channels / groups, *kernel]
  Shape weight;
  Shape stride;
  Shape padding;
  Shape dilation;
  std::int64_t groups = 1;
  // The sizes of the result, after its channels.
  Shape places;

  std::int64_t size() const { return c10::multiply_integers(weight); }
  std::int64_t place_count() const { return c10::multiply_integers(places); }
  // Of one group.
  std::int64_t patch_size() const { return size() / weight[0]; }
  // The channels, and those of the kernel.
  std::int64_t patch_dims() const { return std::ssize(weight) - 1; }

  // Of `images`, which are [N, in channels, ...].
  at::Tensor padded(const at::Tensor& images) const;
  // The kernel, or the places, as a view of padded images whose pixels have these strides.
  View kernel_in(at::IntArrayRef strides) const;
  View places_in(at::IntArrayRef strides) const;
  // [N, in channels, *kernel, *places]: a view of what the weight multiplies.
  at::Tensor patches(const at::Tensor& images) const;
};

}  // namespace shoal::clipping
