#include "src/mechanism/gpu/noise_kernel.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <array>

#include "privacy/base/require.h"
#include "privacy/noise/chacha_core.h"
#include "privacy/random/keys.h"
#include "shoal/privacy/errors.h"
#include "src/compat/device.h"
#include "src/mechanism/gpu/kernel_compiler.h"

namespace shoal::detail {
namespace {

constexpr int kThreadsPerGroup = 256;
constexpr std::int64_t kMostGroups = 65'535;

}  // namespace

NoiseKernel::Platform NoiseKernel::cuda() {
  const auto compile = [](int architecture) {
    return compile_noise_kernel(nvrtc_of_libtorch(), architecture);
  };
  return {CudaDriver::load, compile, compat::current_stream_handle};
}

std::optional<NoiseKernel> NoiseKernel::load(at::Device device, const Platform& platform) {
  std::string reason;
  try {
    NoiseKernel kernel(device, platform);
    kernel.compare_with_cpu(device);
    return kernel;
  } catch (const c10::Error& error) {
    reason = error.what_without_backtrace();
  } catch (const std::runtime_error& error) {
    reason = error.what();
  }
  warn(text("The noise kernel could not be loaded on ", device, ": ", reason,
            ". The noise is as secure without it, but each step copies the whole sum to the host "
            "and back. The kernel needs an NVIDIA GPU, and the NVRTC that torch's wheel brings."));
  return std::nullopt;
}

auto NoiseKernel::in_context() const {
  driver_.check(driver_.push_context(context_));
  return c10::make_scope_exit([this] {
    void* popped = nullptr;
    driver_.pop_context(&popped);
  });
}

NoiseKernel::NoiseKernel(at::Device device, const Platform& platform)
    : driver_(platform.driver()), current_stream_(platform.current_stream) {
  int gpu = 0;
  int major = 0;
  int minor = 0;
  driver_.check(driver_.get_device(&gpu, device.index()));
  driver_.check(driver_.get_attribute(&major, CudaDriver::kMajorCapability, gpu));
  driver_.check(driver_.get_attribute(&minor, CudaDriver::kMinorCapability, gpu));
  const std::string code = platform.compile(10 * major + minor);
  // The primary context is the one that LibTorch uses.
  driver_.check(driver_.retain_context(&context_, gpu));
  const auto leave = in_context();
  void* module = nullptr;
  driver_.check(driver_.load_module(&module, code.data()));
  driver_.check(driver_.get_function(&for_floats_, module, "add_noise_to_floats"));
  driver_.check(driver_.get_function(&for_doubles_, module, "add_noise_to_doubles"));
}

void NoiseKernel::compare_with_cpu(at::Device device) const {
  const Key key;
  const NoiseRequest request{.step = 1, .offset = 5, .stddev = 1, .scale = 0.5};
  std::vector<double> expected(3 * std::size_t{kTile}, 2);
  const at::Tensor start = at::tensor(expected, at::kDouble);
  add_noise(expected, key, request);
  for (const auto type : {at::kFloat, at::kDouble}) {
    const at::Tensor found = start.to(device, type, /*non_blocking=*/false, /*copy=*/true);
    add_to(found, key, request);
    // The last bit of a product may tip a value to the next point of the grid.
    if (!at::allclose(found.to(at::kCPU, at::kDouble), at::tensor(expected, at::kDouble), 0,
                      noise_grid(request.stddev))) {
      throw std::runtime_error("its noise is not the CPU's");
    }
  }
}

void NoiseKernel::add_to(const at::Tensor& slice, const Key& key,
                         const NoiseRequest& request) const {
  if (request.stddev == 0) {
    slice.mul_(request.scale);
    return;
  }
  NoiseJob job = noise_job(key, request, slice.numel());
  const auto forget_key = c10::make_scope_exit([&] { wipe(&job, sizeof(job)); });
  const auto groups =
      static_cast<unsigned>(std::min(task_count(job) / kThreadsPerGroup + 1, kMostGroups));
  void* values = slice.data_ptr();
  std::array<void*, 2> arguments{static_cast<void*>(&values), &job};
  void* const stream = current_stream_(slice.device());
  const auto leave = in_context();
  // A launch that failed unnoticed would release the sum without noise.
  driver_.check(driver_.launch(slice.scalar_type() == at::kDouble ? for_doubles_ : for_floats_,
                               groups, 1, 1, kThreadsPerGroup, 1, 1, 0, stream, arguments.data(),
                               nullptr));
}

}  // namespace shoal::detail
