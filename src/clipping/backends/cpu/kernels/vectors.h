// The vectors of the target being compiled. Highway flips the toggle between targets, so this guard
// admits the file once for each.
#if defined(SHOAL_CLIPPING_VECTORS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_CLIPPING_VECTORS_H
#undef SHOAL_CLIPPING_VECTORS_H
#else
#define SHOAL_CLIPPING_VECTORS_H
#endif

#include <hwy/highway.h>

#include <cstdint>

namespace shoal::clipping::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

constexpr std::int64_t kLanes = hn::MaxLanes(Floats());
constexpr int kRegisters = HWY_ARCH_ARM_A64 || HWY_TARGET == HWY_AVX3 ? 32 : 16;

}  // namespace shoal::clipping::HWY_NAMESPACE

#endif
