#pragma once

#include <ATen/core/Tensor.h>

#include "privacy/base/process.h"
#include "privacy/noise/noise.h"
#include "shoal/privacy/key.h"

namespace shoal::detail {

// The noise of one run: a pure function of (key, step, position), whatever the thread count, the
// slicing across ranks and the device. Only a forked child gets other noise: it mixes in fresh
// entropy at its first call, so that it never repeats its parent's.
class GaussianNoise {
 public:
  // Derives its own key, so `key` may also serve the sampler. It mixes in no entropy.
  explicit GaussianNoise(const Key& key);

  // A copy would repeat the noise.
  GaussianNoise(const GaussianNoise&) = delete;
  GaussianNoise& operator=(const GaussianNoise&) = delete;
  GaussianNoise(GaussianNoise&&) = default;
  GaussianNoise& operator=(GaussianNoise&&) = default;

  // Adds noise, rounds to the grid and scales, in place and in one pass. `slice` is contiguous,
  // float32 or float64, and may be empty. It runs on LibTorch's threads, or on the current stream.
  void add_to(const at::Tensor& slice, const NoiseRequest& request);

 private:
  Key key_;
  ProcessIdentity process_;
};

}  // namespace shoal::detail
