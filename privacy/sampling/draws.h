#pragma once

#include <cstdint>
#include <vector>

#include "privacy/random/stream.h"

namespace shoal::detail {

// A uniformly random subset of `count` of `records`, ascending. Costs a sort of the result.
std::vector<std::int64_t> draw_subset(RandomStream& random, std::int64_t records,
                                      std::int64_t count);

}  // namespace shoal::detail
