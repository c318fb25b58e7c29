#pragma once

#include <cstdint>

#include "privacy/noise/rounding_core.h"
#include "privacy/random/chacha_core.h"

// Where in the streams each value's bits lie, and what one GPU thread does with them.
namespace shoal::detail {

// The stream and the noise are cut into tiles. Words i and i + kHalfTile of a tile give its values
// i and i + kHalfTile, so that vector code never has to move anything between lanes.
inline constexpr int kTile = 1024;
inline constexpr int kHalfTile = kTile / 2;

// The noise for one slice of a flat sum. It holds keys: wipe it after use.
struct NoiseJob {
  ChachaKey key;
  // Of the first stream of further bits, which has one block for each pair.
  ChachaKey further_key;
  std::uint64_t step;
  std::int64_t offset;
  std::int64_t count;
  NoiseScales scales;
};

SHOAL_HOST_DEVICE bool takes_y(std::int64_t position) {
  return position % kTile >= kHalfTile;
}

// A pair goes by the position of its first value.
SHOAL_HOST_DEVICE std::int64_t pair_of(std::int64_t position) {
  return takes_y(position) ? position - kHalfTile : position;
}

// The first two words of a pair's reals, in the job's step or an earlier one.
struct FirstWords {
  const NoiseJob& job;
  std::int64_t pair;

  SHOAL_HOST_DEVICE PairWords operator()(int lag, int index) const {
    const std::uint64_t step = job.step - lag;
    if (index == 1) {
      const ChachaBlock block = chacha20_block(job.further_key, step, pair);
      return {block.words[0], block.words[1]};
    }
    const std::int64_t word = pair % kWordsPerBlock;
    return {chacha20_block(job.key, step, pair / kWordsPerBlock).words[word],
            chacha20_block(job.key, step, (pair + kHalfTile) / kWordsPerBlock).words[word]};
  }
};

// A task is one block from the first half of a tile, with its partner from the second half.
inline constexpr int kTasksPerTile = kHalfTile / kWordsPerBlock;

SHOAL_HOST_DEVICE std::int64_t task_count(const NoiseJob& job) {
  return (job.offset % kTile + job.count + kTile - 1) / kTile * kTasksPerTile;
}

// Adds noise to, rounds and scales the task's values. One that double precision cannot decide is
// left as it is, and `hand_over` gets its index.
template <typename Real, typename HandOver>
SHOAL_HOST_DEVICE void run_task(Real* values, const NoiseJob& job, std::int64_t task,
                                const HandOver& hand_over) {
  const std::int64_t start =
      (job.offset / kTile + task / kTasksPerTile) * kTile + task % kTasksPerTile * kWordsPerBlock;
  NoisePair<float> noise[kWordsPerBlock];
  for (int lag = job.scales.terms - 1; lag >= 0; --lag) {
    const std::uint64_t step = job.step - lag;
    const ChachaBlock radii = chacha20_block(job.key, step, start / kWordsPerBlock);
    const ChachaBlock angles = chacha20_block(job.key, step, (start + kHalfTile) / kWordsPerBlock);
    const auto weight =
        static_cast<float>(job.scales.stddev_in_grid_units * job.scales.weights[lag]);
    for (int i = 0; i < kWordsPerBlock; ++i) {
      noise[i] = with_term(noise[i], weight, lag, radius_of<float>(radii.words[i]),
                           direction_of<float>(angles.words[i]));
    }
  }

  const Grid<Real> grid(job.scales);
  for (int each = 0; each < 2 * kWordsPerBlock; ++each) {
    const NoisePair<float>& pair = noise[each % kWordsPerBlock];
    const bool is_y = each >= kWordsPerBlock;
    const std::int64_t position = start + each % kWordsPerBlock + (is_y ? kHalfTile : 0);
    const std::int64_t i = position - job.offset;
    if (i < 0 || i >= job.count) {
      continue;
    }
    Attempt<Real> attempt = attempt_in_float(values[i], is_y ? pair.y : pair.x, pair.error, grid);
    if (!attempt.is_done) {
      attempt = attempt_in_double(values[i], is_y, FirstWords{job, pair_of(position)}, job.scales);
    }
    values[i] = attempt.value;
    if (!attempt.is_done) {
      hand_over(i);
    }
  }
}

}  // namespace shoal::detail
