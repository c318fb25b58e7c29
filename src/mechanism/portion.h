#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "shoal/world.h"

namespace shoal::detail {

// Neighbouring values of a portion, and where they lie in the whole sum, which decides their noise.
struct Stretch {
  std::int64_t offset = 0;
  std::int64_t length = 0;
  std::int64_t position = 0;
};

// A part of a step's sum, to which each of some ranks has added its own records.
struct Portion {
  World ranks;
  // Flat, and padded to one equal slice for each of those ranks.
  at::Tensor values;
  // Whatever these leave out must be zero, as it gets no noise.
  std::vector<Stretch> stretches;
};

}  // namespace shoal::detail
