#include "privacy/noise/noise.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <vector>

#include "privacy/base/require.h"
#include "privacy/noise/exact_move.h"
#include "privacy/noise/further_bits.h"
#include "privacy/noise/job_core.h"
#include "privacy/random/keys.h"
#include "privacy/random/stream.h"
#include "shoal/privacy/noise.h"

// Highway compiles what follows once for each kind of vector. The compiler vectorises the loops,
// whose arithmetic is shared with the GPU.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "privacy/noise/noise.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// After highway.h, which it needs.
#include <hwy/contrib/algo/find-inl.h>

HWY_BEFORE_NAMESPACE();
namespace shoal::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kCacheLine = 64;

// A tile stays in the first-level cache.
struct alignas(kCacheLine) Workspace {
  std::array<std::uint32_t, kTile> words;
  std::array<float, kHalfTile> halvings;
  // On the way, it holds each Reduced::s.
  std::array<float, kHalfTile> radii;
  std::array<float, kTile> noise;
  std::array<float, kTile> errors;
  std::array<std::uint32_t, kTile> is_left;

  ~Workspace() { wipe(this, sizeof(*this)); }
};

// radius_of() is spread over three loops: one would be too long a chain for the processor to
// overlap rounds.
template <bool IsFirst>
HWY_INLINE void add_term(Workspace& work, float weight, int lag) {
  for (std::size_t i = 0; i < kHalfTile; ++i) {
    const Reduced<float> uniform = reduced<float>(work.words[i]);
    work.halvings[i] = uniform.halvings;
    work.radii[i] = uniform.s;
  }
  for (std::size_t i = 0; i < kHalfTile; ++i) {
    work.radii[i] = radius_value<float>({work.halvings[i], work.radii[i]});
  }
  for (std::size_t i = 0; i < kHalfTile; ++i) {
    NoisePair<float> sum;
    if constexpr (!IsFirst) {
      sum = {work.noise[i], work.noise[i + kHalfTile], work.errors[i]};
    }
    sum = with_term(sum, weight, lag, with_slack(work.radii[i], work.words[i]),
                    direction_of<float>(work.words[i + kHalfTile]));
    work.noise[i] = sum.x;
    work.noise[i + kHalfTile] = sum.y;
    work.errors[i] = work.errors[i + kHalfTile] = sum.error;
  }
}

HWY_INLINE void draw_tile(Workspace& work, std::span<KeyStream> streams,
                          const NoiseScales& scales) {
  for (int lag = scales.terms - 1; lag >= 0; --lag) {
    streams[lag].fill(work.words);
    const auto weight = static_cast<float>(scales.stddev_in_grid_units * scales.weights[lag]);
    lag == scales.terms - 1 ? add_term<true>(work, weight, lag)
                            : add_term<false>(work, weight, lag);
  }
}

// Calls `on_undecided` with the index of each value that float cannot decide.
template <typename Real>
HWY_INLINE void noise_slice(Real* HWY_RESTRICT values, const Key& key, const NoiseJob& job,
                            const std::function<void(std::int64_t)>& on_undecided) {
  std::vector<KeyStream> streams;
  streams.reserve(job.scales.terms);
  for (int lag = 0; lag < job.scales.terms; ++lag) {
    streams.emplace_back(key, job.step - lag, job.offset / kTile * (kTile / kWordsPerBlock));
  }
  const Grid<Real> grid(job.scales);
  Workspace work;
  std::size_t skipped = job.offset % kTile;
  for (std::int64_t start = 0; start < job.count;) {
    const std::size_t count = std::min<std::size_t>(job.count - start, kTile - skipped);
    Real* const tile = values + start;
    // The sum arrives from memory while the noise is drawn.
    for (std::size_t i = 0; i < count; i += kCacheLine / sizeof(Real)) {
      hwy::Prefetch(tile + i);
    }
    draw_tile(work, streams, job.scales);
    std::uint32_t left = 0;
    for (std::size_t i = 0; i < count; ++i) {
      Attempt<Real> attempt =
          attempt_in_float(tile[i], work.noise[skipped + i], work.errors[skipped + i], grid);
      tile[i] = attempt.value;
      work.is_left[i] = attempt.is_done ? 0 : 1;
      left += work.is_left[i];
    }
    for (std::size_t i = 0; left > 0; --left, ++i) {
      i += hn::Find(hn::ScalableTag<std::uint32_t>(), 1U, work.is_left.data() + i, count - i);
      on_undecided(start + static_cast<std::int64_t>(i));
    }
    start += static_cast<std::int64_t>(count);
    skipped = 0;
  }
}

// Highway's tables cannot hold a template.
void noise_floats(float* values, const Key& key, const NoiseJob& job,
                  const std::function<void(std::int64_t)>& on_undecided) {
  noise_slice(values, key, job, on_undecided);
}

void noise_doubles(double* values, const Key& key, const NoiseJob& job,
                   const std::function<void(std::int64_t)>& on_undecided) {
  noise_slice(values, key, job, on_undecided);
}

}  // namespace
}  // namespace shoal::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::detail {
namespace {

// Rounding adds at most 1/49,152 to the variance. A finer grid would leave more values undecided.
constexpr int kGridBitsBelowStddev = 6;

HWY_EXPORT(noise_floats);
HWY_EXPORT(noise_doubles);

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
  const Wiped<NoiseJob> job{noise_job(key, request, std::ssize(values))};
  kernel(values.data(), key, job.value, [&](std::int64_t index) {
    const std::int64_t position = request.offset + index;
    values[index] = settled(values[index], takes_y(position),
                            words_of_pair(key, job.value, pair_of(position)), job.value.scales);
  });
}

}  // namespace

void validate(const NoiseRequest& request) {
  require(request.offset >= 0, "a slice's offset must be at least 0, got ", request.offset);
  // Within these limits, the grid and its inverse are normal numbers.
  require(request.stddev == 0 || (request.stddev >= 1e-200 && request.stddev <= 1e200),
          "the noise's standard deviation must be 0, or between 1e-200 and 1e200, got ",
          request.stddev);
  require(std::isfinite(request.scale), "a noisy sum's scale must be finite, got ", request.scale);
  const std::span<const double> weights = request.weights;
  require(
      !weights.empty() && weights.size() - 1 <= request.step && std::ssize(weights) <= kMaxBands,
      "the noise of step ", request.step, " cannot have ", weights.size(), " terms");
  require(weights.front() == 1 &&
              std::ranges::all_of(weights, [](double weight) { return std::abs(weight) <= 1; }),
          "the noise's first weight must be 1, and the others between -1 and 1");
}

double noise_grid(double stddev) {
  require_positive("the noise's standard deviation", stddev);
  return std::ldexp(1.0, std::ilogb(stddev) - kGridBitsBelowStddev);
}

NoiseJob noise_job(const Key& key, const NoiseRequest& request, std::int64_t count) {
  const double grid = noise_grid(request.stddev);
  return {.key = chacha_key(key),
          .further_key = chacha_key(key_of_further_bits(key, 0)),
          .step = request.step,
          .offset = request.offset,
          .count = count,
          .scales = {.grid = grid,
                     .inverse_grid = 1 / grid,
                     .stddev_in_grid_units = request.stddev / grid,
                     .scale = request.scale,
                     .weights = request.weights.data(),
                     .terms = static_cast<int>(request.weights.size())}};
}

void add_noise(std::span<float> values, const Key& key, const NoiseRequest& request) {
  add_noise_with(HWY_DYNAMIC_DISPATCH(noise_floats), values, key, request);
}

void add_noise(std::span<double> values, const Key& key, const NoiseRequest& request) {
  add_noise_with(HWY_DYNAMIC_DISPATCH(noise_doubles), values, key, request);
}

}  // namespace shoal::detail
#endif
