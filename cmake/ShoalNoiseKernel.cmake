# NVRTC compiles the GPU's noise kernel at run time, so the library carries its sources as text.

set(embedded "#pragma once\nstruct EmbeddedFile { const char* name; const char* text; };\n")
string(APPEND embedded "inline constexpr EmbeddedFile kNoiseKernelFiles[] = {\n")
foreach(file src/mechanism/gpu/noise_kernel.cu privacy/base/host_device.h privacy/random/chacha_core.h
    privacy/noise/gaussian_core.h privacy/noise/rounding_core.h privacy/noise/job_core.h)
  file(READ ${PROJECT_SOURCE_DIR}/${file} source)
  string(APPEND embedded "{\"${file}\", R\"source(${source})source\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${file})
endforeach()
string(APPEND embedded "};\n")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/noise_kernel_sources.h CONTENT "@embedded@" @ONLY)

target_include_directories(shoal PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(shoal PRIVATE ${CMAKE_DL_LIBS})
