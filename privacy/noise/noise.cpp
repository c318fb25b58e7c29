#include "privacy/noise/noise.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>

#include "privacy/base/require.h"
#include "privacy/noise/chacha_core.h"
#include "privacy/noise/gaussian_core.h"
#include "privacy/random/keys.h"
#include "privacy/random/stream.h"

// Highway compiles what follows once for each kind of vector. The compiler vectorises the loops,
// whose arithmetic is shared with the GPU.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "privacy/noise/noise.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shoal::detail::HWY_NAMESPACE {
namespace {

constexpr std::size_t kCacheLine = 64;

// Noise is always made a whole tile at a time, by the same instructions, so a value cannot depend
// on where a slice ends. A tile stays in the first-level cache.
struct alignas(kCacheLine) Workspace {
  std::array<std::uint64_t, kTile> words;
  // Until the last loop of draw_tile(), it holds that function's partial results.
  std::array<double, kTile> noise;

  ~Workspace() { wipe(this, sizeof(*this)); }
};

// gaussian_pair() in three loops: one would be too long a chain for the processor to overlap
// rounds.
HWY_INLINE void draw_tile(Workspace& work, double stddev) {
  auto& [words, noise] = work;
  for (std::size_t i = 0; i < kHalfTile; ++i) {
    const ReducedUniform uniform = uniform_for_radius(words[i], words[i + kHalfTile]);
    noise[i] = uniform.halvings;
    noise[i + kHalfTile] = uniform.s;
  }
  for (std::size_t i = 0; i < kHalfTile; ++i) {
    noise[i] = stddev * gaussian_radius({noise[i], noise[i + kHalfTile]});
  }
  for (std::size_t i = 0; i < kHalfTile; ++i) {
    const Point direction = uniform_direction(words[i + kHalfTile]);
    noise[i + kHalfTile] = noise[i] * direction.y;
    noise[i] *= direction.x;
  }
}

template <typename Real>
HWY_INLINE void noise_slice(std::span<Real> values, const Key& key, const NoiseRequest& request,
                            NoiseScales scales) {
  KeyStream stream(key, request.step, request.offset / kTile * (kTile / kWordsPerBlock));
  Workspace work;
  std::size_t skipped = request.offset % kTile;
  while (!values.empty()) {
    const std::size_t count = std::min(values.size(), kTile - skipped);
    // The sum arrives from memory while the noise is drawn.
    for (std::size_t i = 0; i < count; i += kCacheLine / sizeof(Real)) {
      hwy::Prefetch(&values[i]);
    }
    stream.fill(work.words);
    draw_tile(work, scales.stddev_in_grid_units);
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = static_cast<Real>(noisy_value(values[i], work.noise[skipped + i], scales));
    }
    values = values.subspan(count);
    skipped = 0;
  }
}

// Highway's tables cannot hold a template.
void noise_floats(std::span<float> values, const Key& key, const NoiseRequest& request,
                  NoiseScales scales) {
  noise_slice(values, key, request, scales);
}

void noise_doubles(std::span<double> values, const Key& key, const NoiseRequest& request,
                   NoiseScales scales) {
  noise_slice(values, key, request, scales);
}

}  // namespace
}  // namespace shoal::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::detail {
namespace {

constexpr int kGridBitsBelowStddev = 16;

HWY_EXPORT(noise_floats);
HWY_EXPORT(noise_doubles);

NoiseScales noise_scales(const NoiseRequest& request) {
  const double grid = noise_grid(request.stddev);
  return {.inverse_grid = 1 / grid,
          .stddev_in_grid_units = request.stddev / grid,
          .scaled_grid = grid * request.scale};
}

template <typename Real, typename Kernel>
void add_noise_with(Kernel kernel, std::span<Real> values, const Key& key,
                    const NoiseRequest& request) {
  validate(request);
  if (request.stddev == 0) {
    for (Real& value : values) {
      value = static_cast<Real>(value * request.scale);
    }
    return;
  }
  kernel(values, key, request, noise_scales(request));
}

}  // namespace

void validate(const NoiseRequest& request) {
  require(request.offset >= 0, "a slice's offset must be at least 0, got ", request.offset);
  // Within these limits, the grid and its inverse are normal numbers.
  require(request.stddev == 0 || (request.stddev >= 1e-200 && request.stddev <= 1e200),
          "the noise's standard deviation must be 0, or between 1e-200 and 1e200, got ",
          request.stddev);
  require(std::isfinite(request.scale), "a noisy sum's scale must be finite, got ", request.scale);
}

double noise_grid(double stddev) {
  require_positive("the noise's standard deviation", stddev);
  return std::ldexp(1.0, std::ilogb(stddev) - kGridBitsBelowStddev);
}

NoiseJob noise_job(const Key& key, const NoiseRequest& request, std::int64_t count) {
  NoiseJob job{{}, request.step, request.offset, count, noise_scales(request)};
  std::memcpy(job.key, KeyAccess::bytes(key).data(), sizeof(job.key));
  return job;
}

void add_noise(std::span<float> values, const Key& key, const NoiseRequest& request) {
  add_noise_with(HWY_DYNAMIC_DISPATCH(noise_floats), values, key, request);
}

void add_noise(std::span<double> values, const Key& key, const NoiseRequest& request) {
  add_noise_with(HWY_DYNAMIC_DISPATCH(noise_doubles), values, key, request);
}

}  // namespace shoal::detail
#endif
