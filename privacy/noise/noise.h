#pragma once

#include <cstdint>
#include <span>

#include "shoal/privacy/key.h"

namespace shoal::detail {

// Which noise goes on a slice of a flat sum, and what happens to the result.
struct NoiseRequest {
  // Never the same twice for one key and position.
  std::uint64_t step = 0;
  // The position of the slice's first value in the whole sum.
  std::int64_t offset = 0;
  // 0 adds nothing and rounds nothing.
  double stddev = 0;
  double scale = 1;
};

// Throws std::invalid_argument for a negative offset, or numbers that are not finite.
void validate(const NoiseRequest& request);

// The power of two to whose multiples a noisy sum is rounded: between 2^-17 and 2^-16 of `stddev`.
double noise_grid(double stddev);

struct NoiseJob;
// What the GPU needs for a request whose stddev is above 0. It holds the key: wipe it after use.
NoiseJob noise_job(const Key& key, const NoiseRequest& request, std::int64_t count);

// values[i] = scale * round_to_grid(values[i] + stddev * z(key, step, offset + i)), in double, on
// the calling thread. z is standard normal, and does not depend on how the sum is sliced.
void add_noise(std::span<float> values, const Key& key, const NoiseRequest& request);
void add_noise(std::span<double> values, const Key& key, const NoiseRequest& request);

}  // namespace shoal::detail
