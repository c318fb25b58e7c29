#include "src/clipping/backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/clipping/backends/cpu/kernels/vectors.cpp"
#include <hwy/foreach_target.h>

#include "src/clipping/backends/cpu/kernels/vectors.h"

namespace shoal::clipping::HWY_NAMESPACE {
namespace {

// AVX2, AVX-512 and NEON. The baseline of x86 lacks fused multiply-adds, and takes at least twice
// as long as AVX2.
bool kernels_beat_blas() {
  return kLanes >= 8 || (HWY_ARCH_ARM_A64 && kLanes > 1);
}

std::int64_t floats_in_vector() {
  return kLanes;
}

}  // namespace
}  // namespace shoal::clipping::HWY_NAMESPACE

#if HWY_ONCE
namespace shoal::clipping {

HWY_EXPORT(kernels_beat_blas);

bool kernels_beat_blas() {
  return HWY_DYNAMIC_DISPATCH(kernels_beat_blas)();
}

HWY_EXPORT(floats_in_vector);

std::int64_t floats_in_vector() {
  return HWY_DYNAMIC_DISPATCH(floats_in_vector)();
}

bool blas_lacks_wide_vectors() {
#if HWY_ARCH_X86
  return floats_in_vector() == kWidestVector && !__builtin_cpu_is("intel");
#else
  return false;
#endif
}

}  // namespace shoal::clipping
#endif
