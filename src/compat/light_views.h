#pragma once

// Views that do not pass through the dispatcher, where a step would make a thousand of them. They
// are cut off from autograd, and do not share their base's count of changes.

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace shoal::compat {

// `offset` counts from the start of `tensor`.
at::Tensor light_view(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides,
                      std::int64_t offset = 0);
// As reshape(), so it may copy. No size may be -1.
at::Tensor light_reshape(const at::Tensor& tensor, at::IntArrayRef sizes);
// With its last two dimensions exchanged.
at::Tensor light_transpose(const at::Tensor& tensor);

}  // namespace shoal::compat
