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

namespace shoal::detail {
namespace {

constexpr int kGridBitsBelowStddev = 16;

// Noise is always made a whole tile at a time, by the same instructions, so a value cannot depend
// on where a slice ends. A tile stays in the first-level cache.
struct alignas(64) Workspace {
  std::array<std::uint64_t, kTile> words;
  // Until the last loop of draw_tile(), it holds that function's partial results.
  std::array<double, kTile> noise;

  ~Workspace() { wipe(this, sizeof(*this)); }
};

NoiseScales noise_scales(const NoiseRequest& request) {
  const double grid = noise_grid(request.stddev);
  return {.inverse_grid = 1 / grid,
          .stddev_in_grid_units = request.stddev / grid,
          .scaled_grid = grid * request.scale};
}

// gaussian_pair() in three loops: one would be too long a chain for the processor to overlap
// rounds.
[[gnu::always_inline]] inline void draw_tile(Workspace& work, double stddev) {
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

// Inlined into one function for each vector level, and vectorised there by the compiler.
template <typename Real>
[[gnu::always_inline]] inline void noise_slice(std::span<Real> values, const Key& key,
                                               const NoiseRequest& request) {
  const NoiseScales scales = noise_scales(request);
  KeyStream stream(key, request.step, request.offset / kTile * (kTile / kWordsPerBlock));
  Workspace work;
  std::size_t skipped = request.offset % kTile;
  while (!values.empty()) {
    stream.fill(work.words);
    draw_tile(work, scales.stddev_in_grid_units);
    const std::size_t count = std::min(values.size(), kTile - skipped);
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = static_cast<Real>(noisy_value(values[i], work.noise[skipped + i], scales));
    }
    values = values.subspan(count);
    skipped = 0;
  }
}

#ifdef __x86_64__
template <typename Real>
[[gnu::target("avx2,fma")]] void noise_slice_avx2(std::span<Real> values, const Key& key,
                                                  const NoiseRequest& request) {
  noise_slice(values, key, request);
}

template <typename Real>
[[gnu::target("avx512f,avx512dq,avx512vl,fma")]] void noise_slice_avx512(
    std::span<Real> values, const Key& key, const NoiseRequest& request) {
  noise_slice(values, key, request);
}
#endif

std::vector<VectorLevel> detect_vector_levels() {
  std::vector levels{VectorLevel::portable};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    levels.push_back(VectorLevel::avx2);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      levels.push_back(VectorLevel::avx512);
    }
  }
#endif
  return levels;
}

template <typename Real>
void dispatch(std::span<Real> values, const Key& key, const NoiseRequest& request,
              VectorLevel level) {
  validate(request);
  require(level <= supported_vector_levels().back(), "this processor lacks that vector level");
  if (request.stddev == 0) {
    for (Real& value : values) {
      value = static_cast<Real>(value * request.scale);
    }
    return;
  }
#ifdef __x86_64__
  if (level == VectorLevel::avx512) {
    return noise_slice_avx512(values, key, request);
  }
  if (level == VectorLevel::avx2) {
    return noise_slice_avx2(values, key, request);
  }
#endif
  noise_slice(values, key, request);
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

const std::vector<VectorLevel>& supported_vector_levels() {
  static const std::vector<VectorLevel> levels = detect_vector_levels();
  return levels;
}

void add_noise(std::span<float> values, const Key& key, const NoiseRequest& request,
               VectorLevel level) {
  dispatch(values, key, request, level);
}

void add_noise(std::span<double> values, const Key& key, const NoiseRequest& request,
               VectorLevel level) {
  dispatch(values, key, request, level);
}

}  // namespace shoal::detail
