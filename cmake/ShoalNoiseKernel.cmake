# NVRTC compiles the GPU's noise kernel at run time, so the library carries its sources as text.

set(embedded "#pragma once\n")
function(shoal_embed name file)
  file(READ ${PROJECT_SOURCE_DIR}/${file} source)
  set(embedded "${embedded}inline constexpr const char* ${name} = R\"source(${source})source\";\n"
    PARENT_SCOPE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${file})
endfunction()
shoal_embed(kNoiseKernelSource src/mechanism/gpu/noise_kernel.cu)
shoal_embed(kChachaCoreSource privacy/noise/chacha_core.h)
shoal_embed(kGaussianCoreSource privacy/noise/gaussian_core.h)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/noise_kernel_sources.h CONTENT "@embedded@" @ONLY)

target_include_directories(shoal PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(shoal PRIVATE ${CMAKE_DL_LIBS})
