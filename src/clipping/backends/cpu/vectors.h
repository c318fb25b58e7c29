#pragma once

#ifdef __x86_64__
namespace shoal::clipping {

using Avx2Vector = float __attribute__((vector_size(32)));
using Avx512Vector = float __attribute__((vector_size(64)));

// The kernel for this processor's widest vectors, or null.
template <typename Kernel>
Kernel widest_kernel(Kernel avx2, Kernel avx512) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return nullptr;
  }
  return __builtin_cpu_supports("avx512f") ? avx512 : avx2;
}

}  // namespace shoal::clipping
#endif
