#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <string>

#include "privacy/noise/noise.h"
#include "src/mechanism/gpu/cuda_driver.h"

namespace shoal::detail {

// The noise kernel, loaded on one GPU.
class NoiseKernel {
 public:
  // What it takes to run the kernel. Tests give it others.
  struct Platform {
    std::function<CudaDriver()> driver;
    std::function<std::string(int architecture)> compile;
    std::function<void*(at::Device)> current_stream;
  };
  static Platform cuda();

  // Compiles and loads the kernel, and holds a sample of its noise against the CPU's. If any of
  // that fails, it warns and gives nothing.
  static std::optional<NoiseKernel> load(at::Device device, const Platform& platform);

  // As add_noise, on the current stream. It waits for the kernel, to settle on the CPU any value
  // that double precision could not. Throws std::runtime_error if the kernel does not start.
  void add_to(const at::Tensor& slice, const Key& key, const NoiseRequest& request) const;

 private:
  NoiseKernel(at::Device device, const Platform& platform);
  [[nodiscard]] auto in_context() const;
  void compare_with_cpu(at::Device device) const;
  // Returns, on the CPU, the number of values that were left as they were, and then their indices.
  at::Tensor launch(const at::Tensor& slice, const Key& key, const NoiseRequest& request) const;

  CudaDriver driver_;
  std::function<void*(at::Device)> current_stream_;
  void* context_ = nullptr;
  void* for_floats_ = nullptr;
  void* for_doubles_ = nullptr;
};

}  // namespace shoal::detail
