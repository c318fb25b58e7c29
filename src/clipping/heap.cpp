#include "src/clipping/heap.h"

#include <functional>
#include <utility>

#ifdef __GLIBC__
#include <malloc.h>
#include <unistd.h>
#endif

namespace shoal::clipping {

void release_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void HeapPin::offer([[maybe_unused]] const at::Tensor& tensor) {
#ifdef __GLIBC__
  if (!tensor.is_cpu() || !tensor.has_storage()) {
    return;
  }
  const std::less<> below;
  const void* const start = tensor.storage().data();
  if (below(start, sbrk(0)) && (!highest_ || below(highest_.data(), start))) {
    highest_ = tensor.storage();
  }
#endif
}

void HeapPin::end_batch() {
  held_ = std::exchange(highest_, {});
}

}  // namespace shoal::clipping
