#include "src/mechanism/gaussian_noise.h"

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <unordered_map>

#include "privacy/base/require.h"
#include "privacy/random/keys.h"
#include "src/compat/parallel.h"
#include "src/mechanism/gpu/noise_kernel.h"

namespace shoal::detail {
namespace {

// About 35 microseconds of work: less is not worth waking a thread.
constexpr std::int64_t kValuesPerThread = 8192;

template <typename Real>
void add_on_cpu(const at::Tensor& slice, const Key& key, const NoiseRequest& request) {
  const std::span values(slice.data_ptr<Real>(), slice.numel());
  compat::in_parallel(slice.numel(), kValuesPerThread, [&](std::int64_t begin, std::int64_t end) {
    NoiseRequest part = request;
    part.offset += begin;
    add_noise(values.subspan(begin, end - begin), key, part);
  });
}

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

template <typename Real>
void add_on_device(const at::Tensor& slice, const Key& key, const NoiseRequest& request) {
  if (const NoiseKernel* kernel = slice.is_cuda() ? kernel_on(slice.device()) : nullptr) {
    kernel->add_to(slice, key, request);
    return;
  }
  // A device without the kernel gets the same noise by way of the host.
  const at::Tensor on_host = slice.cpu();
  add_on_cpu<Real>(on_host, key, request);
  if (!slice.is_cpu()) {
    slice.copy_(on_host);
  }
}

}  // namespace

GaussianNoise::GaussianNoise(const Key& key)
    : key_(derive_key(key, "noise")), process_(ProcessIdentity::current()) {}

void GaussianNoise::add_to(const at::Tensor& slice, const NoiseRequest& request) {
  validate(request);
  const bool is_double = slice.scalar_type() == at::kDouble;
  require(is_double || slice.scalar_type() == at::kFloat,
          "noise goes on a sum in float32 or float64, got ", slice.scalar_type());
  require(slice.layout() == at::kStrided && slice.is_contiguous() && !slice.is_meta(),
          "noise goes on a dense, contiguous slice");

  if (const ProcessIdentity now = ProcessIdentity::current(); now != process_) {
    key_ = with_fresh_entropy(key_);
    process_ = now;
  }
  if (is_double) {
    add_on_device<double>(slice, key_, request);
  } else {
    add_on_device<float>(slice, key_, request);
  }
}

}  // namespace shoal::detail
