#include "src/mechanism/gaussian_noise.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>

#include "privacy/base/require.h"
#include "privacy/random/keys.h"
#include "src/compat/parallel.h"

#ifdef SHOAL_WITH_CUDA
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "privacy/noise/chacha_core.h"
#include "src/mechanism/noise_kernel.h"
#endif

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

#ifdef SHOAL_WITH_CUDA
template <typename Real>
void add_on_gpu(const at::Tensor& slice, const Key& key, const NoiseRequest& request) {
  if (request.stddev == 0) {
    slice.mul_(request.scale);
    return;
  }
  struct WipedJob {
    NoiseJob job;
    ~WipedJob() { wipe(&job, sizeof(job)); }
  };
  const WipedJob secret{noise_job(key, request, slice.numel())};
  const c10::cuda::CUDAGuard device(slice.device());
  launch_noise_kernel(slice.data_ptr<Real>(), secret.job,
                      c10::cuda::getCurrentCUDAStream().stream());
}
#endif

template <typename Real>
void add_on_device(const at::Tensor& slice, const Key& key, const NoiseRequest& request) {
#ifdef SHOAL_WITH_CUDA
  if (slice.is_cuda()) {
    return add_on_gpu<Real>(slice, key, request);
  }
#endif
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
