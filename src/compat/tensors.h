#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/_chunk_cat.h>

#include <cstdint>

namespace shoal::compat {

// Equal for two handles of one tensor, such as a tied parameter under two names.
inline const void* identity_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl();
}

// The key under which a LibTorch optimizer keeps a parameter's state.
inline void* optimizer_key_of(const at::Tensor& parameter) {
  return parameter.unsafeGetTensorImpl();
}

// A Python or C++ number that an operator was given in place of a tensor.
inline bool is_number(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

// Grows with every change in place, except those made through `.data`.
inline std::int64_t version_of(const at::Tensor& tensor) {
  return tensor.is_inference() ? 0 : tensor._version();
}

// Python's `.data`: the same memory, cut off from autograd and from version_of().
inline at::Tensor values_of(const at::Tensor& tensor) {
  return tensor.variable_data();
}

// [count, ...]: row i has chunk i of each tensor's first dimension, padded with zeros, end to end.
inline at::Tensor padded_chunks_by_row(at::TensorList tensors, std::int64_t count) {
  return at::_chunk_cat(tensors, 0, count);
}

}  // namespace shoal::compat
