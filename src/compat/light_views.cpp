#include "src/compat/light_views.h"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>

#include "src/compat/autograd.h"
#include "src/compat/memory.h"
#include "src/compat/strides.h"

namespace shoal::compat {

at::Tensor light_view(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides,
                      std::int64_t offset) {
  offset += tensor.storage_offset();
  if (is_wrapper(tensor) || !is_plainly_strided(tensor) || tensor.is_quantized()) {
    return tensor.detach().as_strided(sizes, strides, offset);
  }
  auto view = c10::make_intrusive<c10::TensorImpl>(
      c10::TensorImpl::VIEW, c10::Storage(tensor.storage()), tensor.key_set(), tensor.dtype());
  view->set_sizes_and_strides(sizes, strides, offset);
  TORCH_CHECK(view->numel() == 0 ||
                  at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(), offset) <=
                      tensor.storage().nbytes(),
              "a view lies outside its tensor");
  return at::Tensor(std::move(view));
}

at::Tensor light_reshape(const at::Tensor& tensor, at::IntArrayRef sizes) {
  TORCH_INTERNAL_ASSERT(c10::multiply_integers(sizes) == tensor.numel());
  const auto strides =
      strides_as_view(Shape(tensor.sizes()), Shape(tensor.strides()), Shape(sizes));
  return strides ? light_view(tensor, sizes, *strides) : tensor.reshape(sizes);
}

at::Tensor light_transpose(const at::Tensor& tensor) {
  Shape sizes(tensor.sizes());
  Shape strides(tensor.strides());
  std::swap(sizes.end()[-1], sizes.end()[-2]);
  std::swap(strides.end()[-1], strides.end()[-2]);
  return light_view(tensor, sizes, strides);
}

}  // namespace shoal::compat
