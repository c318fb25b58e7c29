# The CUDA noise kernel is compiled wherever nvcc exists, and linked where LibTorch has CUDA too.

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No working nvcc: the CUDA noise kernel is not compiled")
  return()
endif()
enable_language(CUDA)

add_library(shoal_noise_kernel OBJECT ${PROJECT_SOURCE_DIR}/src/mechanism/noise_kernel.cu)
shoal_configure_target(shoal_noise_kernel)
set_target_properties(shoal_noise_kernel PROPERTIES UNITY_BUILD OFF)
set_target_properties(shoal_noise_kernel PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Shared)
target_compile_options(shoal_noise_kernel PRIVATE $<$<BOOL:${SHOAL_WERROR}>:--Werror=all-warnings>)

if(TARGET torch_cuda)
  find_package(CUDAToolkit REQUIRED)
  target_sources(shoal PRIVATE $<TARGET_OBJECTS:shoal_noise_kernel>)
  target_link_libraries(shoal PRIVATE CUDA::cudart)
  target_compile_definitions(shoal PRIVATE SHOAL_WITH_CUDA)
  set_target_properties(shoal PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
endif()
