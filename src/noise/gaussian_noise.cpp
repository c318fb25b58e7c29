#include "src/noise/gaussian_noise.h"

#include <ATen/Parallel.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>

#include "privacy/random/keys.h"
#include "privacy/validate.h"

namespace shoal::detail {
namespace {

// About 20 microseconds of work: less is not worth waking a thread.
constexpr std::int64_t kValuesPerThread = 8192;

template <typename Real>
void add_on_cpu(const at::Tensor& slice, const Key& key, const NoiseRequest& request) {
  Real* const values = slice.data_ptr<Real>();
  at::parallel_for(0, slice.numel(), kValuesPerThread, [&](std::int64_t begin, std::int64_t end) {
    NoiseRequest part = request;
    part.offset += begin;
    add_noise(std::span(values + begin, values + end), key, part);
  });
}

}  // namespace

GaussianNoise::GaussianNoise(const Key& key)
    : key_(derive_key(key, "noise")), process_(ProcessIdentity::current()) {}

void GaussianNoise::add_to(const at::Tensor& slice, const NoiseRequest& request) {
  validate(request);
  const bool is_double = slice.scalar_type() == at::kDouble;
  require(is_double || slice.scalar_type() == at::kFloat,
          "noise goes on a sum in float32 or float64, got ", slice.scalar_type());
  require(slice.layout() == at::kStrided && slice.is_contiguous(),
          "noise goes on a dense, contiguous slice");
  require(slice.is_cpu(), "shoal cannot draw noise on the device ", slice.device());

  if (const ProcessIdentity now = ProcessIdentity::current(); now != process_) {
    key_ = with_fresh_entropy(key_);
    process_ = now;
  }
  if (is_double) {
    add_on_cpu<double>(slice, key_, request);
  } else {
    add_on_cpu<float>(slice, key_, request);
  }
}

}  // namespace shoal::detail
