#include "src/mechanism/gpu/noise_kernel.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "privacy/base/require.h"
#include "privacy/noise/job_core.h"
#include "privacy/random/keys.h"
#include "shoal/privacy/errors.h"
#include "src/compat/device.h"
#include "src/mechanism/gpu/kernel_compiler.h"
#include "src/mechanism/host_noise.h"

namespace shoal::detail {
namespace {

constexpr int kThreadsPerGroup = 256;
constexpr std::int64_t kMostGroups = 65'535;
// Double precision leaves about one value in 10^12.
constexpr std::int64_t kMostLeft = 255;

// The noise takes a few of these values to the very middle between two points of the grid, so that
// the kernel's rare paths run too.
std::vector<double> hard_sample(const Key& key, const NoiseRequest& request) {
  std::vector<double> values(3 * std::size_t{kTile}, 2);
  const Wiped<NoiseJob> job{noise_job(key, request, std::ssize(values))};
  const NoiseScales& scales = job.value.scales;
  for (std::int64_t i = 0; i < std::ssize(values); i += 500) {
    const std::int64_t position = request.offset + i;
    const auto pair = noise_in_double(FirstWords{job.value, pair_of(position)}, scales);
    const double noise = takes_y(position) ? pair.y : pair.x;
    values[i] = (std::floor(noise) + 0.5 - noise) * scales.grid;
  }
  return values;
}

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
  const std::array weights{1.0, -0.5, -0.125};
  const NoiseRequest request{.step = 2, .offset = 5, .stddev = 1, .scale = 0.5, .weights = weights};
  for (const auto type : {at::kFloat, at::kDouble}) {
    const at::Tensor expected = at::tensor(hard_sample(key, request), at::kDouble).to(type);
    const at::Tensor found = expected.to(device, /*non_blocking=*/false, /*copy=*/true);
    add_to(found, key, request);
    add_on_host(expected, key, request);
    if (!found.cpu().equal(expected)) {
      throw std::runtime_error("its noise is not the CPU's");
    }
  }
}

at::Tensor NoiseKernel::launch(const at::Tensor& slice, const Key& key,
                               const NoiseRequest& request) const {
  const at::Tensor weights =
      at::tensor(at::ArrayRef(request.weights.data(), request.weights.size()), at::kDouble)
          .to(slice.device(), /*non_blocking=*/true);
  const at::Tensor left = at::zeros({1 + kMostLeft}, slice.options().dtype(at::kLong));
  Wiped<NoiseJob> job{noise_job(key, request, slice.numel())};
  job.value.scales.weights = weights.const_data_ptr<double>();
  const auto groups =
      static_cast<unsigned>(std::min(task_count(job.value) / kThreadsPerGroup + 1, kMostGroups));
  void* values = slice.data_ptr();
  void* list = left.data_ptr();
  std::int64_t capacity = kMostLeft;
  std::array<void*, 4> arguments{static_cast<void*>(&values), &job.value, static_cast<void*>(&list),
                                 &capacity};
  void* const stream = current_stream_(slice.device());
  {
    const auto leave = in_context();
    // A launch that failed unnoticed would release the sum without noise.
    driver_.check(driver_.launch(slice.scalar_type() == at::kDouble ? for_doubles_ : for_floats_,
                                 groups, 1, 1, kThreadsPerGroup, 1, 1, 0, stream, arguments.data(),
                                 nullptr));
  }
  return left.cpu();
}

void NoiseKernel::add_to(const at::Tensor& slice, const Key& key,
                         const NoiseRequest& request) const {
  if (request.stddev == 0) {
    slice.mul_(request.scale);
    return;
  }
  const at::Tensor list = launch(slice, key, request);
  const auto* left = list.const_data_ptr<std::int64_t>();
  if (left[0] > kMostLeft) {
    throw std::runtime_error(
        "the GPU's noise kernel left more values undecided than chance can explain, so nothing was "
        "released");
  }
  for (const std::int64_t index : std::span(left + 1, left[0])) {
    NoiseRequest one = request;
    one.offset += index;
    add_on_host(slice.view(-1).narrow(0, index, 1), key, one);
  }
}

}  // namespace shoal::detail
