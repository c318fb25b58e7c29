#include "src/mechanism/host_noise.h"

#include <algorithm>
#include <cstdint>
#include <span>

#include "src/compat/parallel.h"

namespace shoal::detail {
namespace {

// About 35 microseconds of work: less is not worth waking a thread.
constexpr std::int64_t kDrawsPerThread = 16'384;

template <typename Real>
void add_on_threads(const at::Tensor& slice, const Key& key, const NoiseRequest& request) {
  const std::span values(slice.data_ptr<Real>(), slice.numel());
  const std::int64_t grain =
      std::max<std::int64_t>(2048, kDrawsPerThread / std::ssize(request.weights));
  compat::in_parallel(slice.numel(), grain, [&](std::int64_t begin, std::int64_t end) {
    NoiseRequest part = request;
    part.offset += begin;
    add_noise(values.subspan(begin, end - begin), key, part);
  });
}

}  // namespace

void add_on_host(const at::Tensor& slice, const Key& key, const NoiseRequest& request) {
  const at::Tensor on_host = slice.cpu();
  if (slice.scalar_type() == at::kDouble) {
    add_on_threads<double>(on_host, key, request);
  } else {
    add_on_threads<float>(on_host, key, request);
  }
  if (!slice.is_cpu()) {
    slice.copy_(on_host);
  }
}

}  // namespace shoal::detail
