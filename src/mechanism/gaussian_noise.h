#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "privacy/base/process.h"
#include "privacy/noise/noise.h"
#include "shoal/privacy/key.h"

namespace shoal::detail {

// The noise of one run: a pure function of (key, step, position), whatever the thread count, the
// slicing across ranks and the device. Only a forked child gets other noise: it mixes in fresh
// entropy at its first call, so that it never repeats its parent's, and starts the filter afresh.
class GaussianNoise {
 public:
  // Derives its own key, so `key` may also serve the sampler. It mixes in no entropy. `weights` are
  // the filter's, which reaches back no further than `first_step`.
  explicit GaussianNoise(const Key& key, std::vector<double> weights = {1},
                         std::uint64_t first_step = 0);

  // A copy would repeat the noise.
  GaussianNoise(const GaussianNoise&) = delete;
  GaussianNoise& operator=(const GaussianNoise&) = delete;
  GaussianNoise(GaussianNoise&&) = default;
  GaussianNoise& operator=(GaussianNoise&&) = default;

  // Adds noise, rounds to the grid and scales, in place and in one pass. `slice` is contiguous,
  // float32 or float64, and may be empty. It runs on LibTorch's threads, or on the current stream.
  // It fills in the request's weights.
  void add_to(const at::Tensor& slice, NoiseRequest request);

 private:
  Key key_;
  std::vector<double> weights_;
  std::uint64_t first_step_;
  ProcessIdentity process_;
};

}  // namespace shoal::detail
