#pragma once

// Marks code that the CPU and the GPU share. Its files end in _core.h, and use no more of the
// standard library than kernel_compiler.cpp supplies.
#ifdef __CUDACC__
#define SHOAL_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define SHOAL_HOST_DEVICE [[gnu::always_inline]] inline
#endif
