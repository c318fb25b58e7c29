#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

namespace shoal::compat {

// Tells that a tensor is as it was, without reading its values.
//
// LibTorch says when it hands out a writable pointer to the memory, which it does for every change,
// also through `.data`. Memory that NumPy shares is never vouched for, and on LibTorch 2.11 none
// is. Only a write through a raw pointer from before the watch began goes unseen.
class WriteWatch {
 public:
  // Vouches for nothing.
  WriteWatch() = default;
  // Watches `tensor` from now on.
  explicit WriteWatch(const at::Tensor& tensor);

  // Whether `tensor` is the same part of the same memory, to which nothing has written.
  bool vouches_for(const at::Tensor& tensor) const;

 private:
  class Memory;

  std::shared_ptr<Memory> memory_;
  std::int64_t writes_ = 0;
  at::Tensor view_;
};

}  // namespace shoal::compat
