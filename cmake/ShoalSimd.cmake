# Highway compiles the noise and the CPU's clipping kernels once for each kind of vector, and
# chooses among them at run time. No installed header names it.

find_package(hwy 1.0.3 CONFIG REQUIRED)

# What remains is the baseline, AVX2, AVX-512 and NEON. Each target is a bit, and the newer ones of
# a family are the lower bits. SVE and RVV have vectors of unknown size, which an array cannot hold.
set(later_than_avx512 "(HWY_AVX3-1)")
set(later_than_neon "(HWY_NEON-(2LL<<HWY_HIGHEST_TARGET_BIT_X86))")
add_library(shoal_simd INTERFACE)
target_link_libraries(shoal_simd INTERFACE hwy::hwy)
target_compile_definitions(shoal_simd INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_RVV|${later_than_avx512}|${later_than_neon})")

# Without fused multiply-adds, every processor does the very arithmetic that `make check-noise` tries.
# The loops vectorise only without errno and traps.
set(SHOAL_NOISE_OPTIONS -O3 -fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math)

# These need no LibTorch, and so neither does their test.
set(kernel_directory ${PROJECT_SOURCE_DIR}/src/clipping/backends/cpu/kernels)
shoal_sources(kernel_sources ${kernel_directory})
add_library(shoal_kernels OBJECT EXCLUDE_FROM_ALL ${kernel_sources})
shoal_configure_target(shoal_kernels)
# Each source includes itself once for each target.
set_target_properties(shoal_kernels PROPERTIES UNITY_BUILD OFF)
target_link_libraries(shoal_kernels PRIVATE shoal_simd)
target_compile_options(shoal_kernels PRIVATE -O3 -ffp-contract=fast)
