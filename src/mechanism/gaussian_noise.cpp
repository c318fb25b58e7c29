#include "src/mechanism/gaussian_noise.h"

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <span>
#include <unordered_map>

#include "privacy/base/require.h"
#include "privacy/random/keys.h"
#include "src/mechanism/gpu/noise_kernel.h"
#include "src/mechanism/host_noise.h"

namespace shoal::detail {
namespace {

// Null if it cannot be loaded there. It is tried once for each device.
const NoiseKernel* kernel_on(at::Device device) {
  static std::mutex mutex;
  static std::unordered_map<at::Device, std::optional<NoiseKernel>> kernels;
  std::unique_lock lock(mutex);
  if (!kernels.contains(device)) {
    // A warning may wait for Python.
    lock.unlock();
    std::optional<NoiseKernel> kernel = NoiseKernel::load(device, NoiseKernel::cuda());
    lock.lock();
    kernels.emplace(device, std::move(kernel));
  }
  const std::optional<NoiseKernel>& kernel = kernels.at(device);
  return kernel ? &*kernel : nullptr;
}

}  // namespace

GaussianNoise::GaussianNoise(const Key& key, std::vector<double> weights, std::uint64_t first_step)
    : key_(derive_key(key, "noise")),
      weights_(std::move(weights)),
      first_step_(first_step),
      process_(ProcessIdentity::current()) {}

void GaussianNoise::add_to(const at::Tensor& slice, NoiseRequest request) {
  require(slice.scalar_type() == at::kDouble || slice.scalar_type() == at::kFloat,
          "noise goes on a sum in float32 or float64, got ", slice.scalar_type());
  require(slice.layout() == at::kStrided && slice.is_contiguous() && !slice.is_meta(),
          "noise goes on a dense, contiguous slice");
  if (const ProcessIdentity now = ProcessIdentity::current(); now != process_) {
    key_ = with_fresh_entropy(key_);
    first_step_ = request.step;
    process_ = now;
  }
  require(request.step >= first_step_, "this noise begins at step ", first_step_, ", got ",
          request.step);
  const std::uint64_t earlier =
      std::min<std::uint64_t>(weights_.size() - 1, request.step - first_step_);
  request.weights = std::span(weights_).first(earlier + 1);
  validate(request);

  if (const NoiseKernel* kernel = slice.is_cuda() ? kernel_on(slice.device()) : nullptr) {
    kernel->add_to(slice, key_, request);
  } else {
    add_on_host(slice, key_, request);
  }
}

}  // namespace shoal::detail
