#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "shoal/privacy/key.h"

namespace shoal::detail {

inline constexpr std::array<double, 1> kNoFilter{1};

// Which noise goes on a slice of a flat sum, and what happens to the result.
struct NoiseRequest {
  // Never the same twice for one key and position.
  std::uint64_t step = 0;
  // The position of the slice's first value in the whole sum.
  std::int64_t offset = 0;
  // 0 adds nothing and rounds nothing.
  double stddev = 0;
  double scale = 1;
  // Of this step's normal values, then of those of the step before, and so on.
  std::span<const double> weights = kNoFilter;
};

// Throws std::invalid_argument for a negative offset, numbers that are not finite, or weights that
// reach back before step 0.
void validate(const NoiseRequest& request);

// The power of two to whose multiples a noisy sum is rounded: between 1/128 and 1/64 of `stddev`.
double noise_grid(double stddev);

struct NoiseJob;
// For a request whose stddev is above 0. It points to the request's weights.
NoiseJob noise_job(const Key& key, const NoiseRequest& request, std::int64_t count);

// On the calling thread, sets values[i] to
//
//   scale * round_to_grid(values[i] + stddev * sum of weights[j] * z(key, step - j, offset + i)).
//
// Each z is a real number that is exactly standard normal, and the grid point is the one that exact
// arithmetic would give. So the result is the same on any processor, however the sum is sliced.
void add_noise(std::span<float> values, const Key& key, const NoiseRequest& request);
void add_noise(std::span<double> values, const Key& key, const NoiseRequest& request);

}  // namespace shoal::detail
