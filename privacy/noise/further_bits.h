#pragma once

#include "privacy/noise/exact_move.h"
#include "privacy/noise/job_core.h"
#include "shoal/privacy/key.h"

// The endless bits behind each pair's leading words. Each level has a key of its own, and in that
// key's stream one block for each pair. It holds the next eight words of both reals, in turns.
namespace shoal::detail {

Key key_of_further_bits(const Key& key, int level);

// The result refers to `key` and `job`.
EndlessWords words_of_pair(const Key& key, const NoiseJob& job, std::int64_t pair);

}  // namespace shoal::detail
