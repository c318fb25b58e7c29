#pragma once

#include <ATen/TensorUtils.h>

#include <optional>

namespace shoal::compat {

// The strides that view() would give for `new_sizes`, or nothing where it would refuse.
inline std::optional<at::DimVector> strides_as_view(at::IntArrayRef sizes, at::IntArrayRef strides,
                                                    const at::DimVector& new_sizes) {
  return at::detail::computeStride(sizes, strides, new_sizes);
}

}  // namespace shoal::compat
