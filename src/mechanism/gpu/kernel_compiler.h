#pragma once

#include <string>

namespace shoal::detail {

// The NVRTC that came with LibTorch: a path, or a name for the system's loader.
std::string nvrtc_of_libtorch();

// The noise kernel's machine code for an architecture, such as 90 for sm_90. It needs no GPU.
// Throws std::runtime_error.
std::string compile_noise_kernel(const std::string& nvrtc, int architecture);

}  // namespace shoal::detail
