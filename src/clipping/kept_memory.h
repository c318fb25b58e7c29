#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <functional>

namespace shoal::clipping {

// Holds on to one of the gradients that clipping has seen: the one that lies highest in memory.
// Otherwise a batch ends with all of its tensors freed at once, the allocator gives their pages
// back, and faulting them in again takes up to a fifth of a step. A workspace would not do, as most
// of those tensors are LibTorch's own. The allocator is neither asked nor told anything.
class KeptMemory {
 public:
  void offer(const at::Tensor& tensor) {
    if (tensor.is_cpu() && tensor.has_storage() && tensor.storage().nbytes() < kMostBytes &&
        (!highest_ || std::less<>()(highest_.data(), tensor.storage().data()))) {
      highest_ = tensor.storage();
    }
  }

 private:
  // Larger blocks are mapped one by one, so keeping one would keep nothing else.
  static constexpr std::size_t kMostBytes = std::size_t{32} << 20;

  c10::Storage highest_;
};

}  // namespace shoal::clipping
