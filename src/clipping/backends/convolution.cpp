#include "src/clipping/backends/convolution.h"

#include <ATen/ATen.h>

#include <ranges>

namespace shoal::clipping {

at::Tensor Convolution::padded(const at::Tensor& images) const {
  Shape pad;
  for (const std::int64_t side : std::views::reverse(padding)) {
    pad.append(2, side);
  }
  return pad == Shape(pad.size(), 0) ? images : at::constant_pad_nd(images, pad);
}

View Convolution::kernel_in(at::IntArrayRef strides) const {
  View view{Shape(weight.begin() + 2, weight.end()), Shape(strides)};
  std::ranges::transform(strides, dilation, view.strides.begin(), std::multiplies());
  return view;
}

View Convolution::places_in(at::IntArrayRef strides) const {
  View view{places, Shape(strides)};
  std::ranges::transform(strides, stride, view.strides.begin(), std::multiplies());
  return view;
}

at::Tensor Convolution::patches(const at::Tensor& images) const {
  const at::Tensor whole = padded(images);
  const at::IntArrayRef pixels = whole.strides().slice(2);
  const View view = View{Shape(whole.sizes().slice(0, 2)), Shape(whole.strides().slice(0, 2))}
                        .by(kernel_in(pixels))
                        .by(places_in(pixels));
  return whole.as_strided(view.sizes, view.strides);
}

}  // namespace shoal::clipping
