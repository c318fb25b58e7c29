#pragma once

#include <ATen/core/Tensor.h>

#include "privacy/noise/noise.h"

namespace shoal::detail {

// add_noise() on LibTorch's threads. A slice on another device goes by way of a copy.
void add_on_host(const at::Tensor& slice, const Key& key, const NoiseRequest& request);

}  // namespace shoal::detail
