#include "src/mechanism/gpu/kernel_compiler.h"

#include <c10/util/ScopeExit.h>

#include <array>
#include <filesystem>
#include <vector>

#include "noise_kernel_sources.h"
#include "privacy/base/require.h"
#include "src/compat/device.h"
#include "src/mechanism/gpu/shared_library.h"

namespace shoal::detail {
namespace {

// NVRTC has no standard library, though it knows the functions that the kernel calls.
constexpr const char* kIntegerTypes =
    "namespace std { using int64_t = long long; using uint64_t = unsigned long long;"
    " using int32_t = int; using uint32_t = unsigned; }";
constexpr const char* kMaths = "namespace std { using ::fabs; using ::rint; using ::sqrt; }";

// From nvrtc.h, which a machine with only torch's wheel may lack. Each returns 0 on success.
struct Nvrtc {
  explicit Nvrtc(const std::string& path) {
    const SharedLibrary library(path);
    library.find("nvrtcVersion", version);
    library.find("nvrtcCreateProgram", create);
    library.find("nvrtcDestroyProgram", destroy);
    library.find("nvrtcCompileProgram", compile);
    library.find("nvrtcGetProgramLogSize", log_size);
    library.find("nvrtcGetProgramLog", log);
    library.find("nvrtcGetCUBINSize", code_size);
    library.find("nvrtcGetCUBIN", code);
    library.find("nvrtcGetErrorString", error_text);
    // NVRTC opens this by name, and would not look beside itself.
    int major = 0;
    int minor = 0;
    check(version(&major, &minor));
    const SharedLibrary builtins(std::filesystem::path(path).replace_filename(
        text("libnvrtc-builtins.so.", major, ".", minor)));
  }

  void check(int status, const std::string& details = "") const {
    if (status != 0) {
      throw std::runtime_error(text(error_text(status), details.empty() ? "" : ": ", details));
    }
  }

  int (*version)(int*, int*){};
  int (*create)(void**, const char*, const char*, int, const char* const*, const char* const*){};
  int (*destroy)(void**){};
  int (*compile)(void*, int, const char* const*){};
  int (*log_size)(void*, std::size_t*){};
  int (*log)(void*, char*){};
  int (*code_size)(void*, std::size_t*){};
  int (*code)(void*, char*){};
  const char* (*error_text)(int){};
};

}  // namespace

std::string nvrtc_of_libtorch() {
  const int major = compat::cuda_major_version();
  std::string name = text("libnvrtc.so.", major);
  const std::filesystem::path torch = compat::libtorch_directory();
  // Where pip puts it for CUDA 13 and for CUDA 12, and where LibTorch's own archive has it.
  for (const auto& directory :
       {text("../../nvidia/cu", major, "/lib"), text("../../nvidia/cuda_nvrtc/lib"), text(".")}) {
    if (const auto path = torch / directory / name; std::filesystem::exists(path)) {
      return path;
    }
  }
  return name;
}

std::string compile_noise_kernel(const std::string& nvrtc_path, int architecture) {
  const Nvrtc nvrtc(nvrtc_path);
  std::vector names{"cstdint", "cmath", "cstring"};
  std::vector headers{kIntegerTypes, kMaths, ""};
  for (const EmbeddedFile& file : kNoiseKernelFiles) {
    names.push_back(file.name);
    headers.push_back(file.text);
  }
  void* program = nullptr;
  nvrtc.check(nvrtc.create(&program, "#include \"src/mechanism/gpu/noise_kernel.cu\"", "kernel.cu",
                           static_cast<int>(names.size()), headers.data(), names.data()));
  const auto destroy = c10::make_scope_exit([&] { nvrtc.destroy(&program); });
  const auto read = [&](auto* size_of, auto* contents_of) {
    std::size_t size = 0;
    nvrtc.check(size_of(program, &size));
    std::string contents(size, '\0');
    nvrtc.check(contents_of(program, contents.data()));
    return contents;
  };

  const std::string target = text("--gpu-architecture=sm_", architecture);
  // The same roundings as on the CPU. Division and roots are correctly rounded by default.
  const std::array options{"--std=c++17", "--fmad=false", target.c_str()};
  const int status = nvrtc.compile(program, options.size(), options.data());
  const std::string log = read(nvrtc.log_size, nvrtc.log);
  nvrtc.check(status, log.substr(0, log.find('\0')));
  return read(nvrtc.code_size, nvrtc.code);
}

}  // namespace shoal::detail
