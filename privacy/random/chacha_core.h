#pragma once

#include <cstdint>

#include "privacy/noise/gaussian_core.h"

// What one GPU thread does. It compiles for the host too, where tests hold it against OpenSSL's
// stream and the CPU's noise. Device code cannot use std::array.
namespace shoal::detail {

// The noise for one slice of a flat sum.
struct NoiseJob {
  std::uint32_t key[8];
  std::uint64_t stream;
  std::int64_t offset;
  std::int64_t count;
  NoiseScales scales;
};

namespace core {

SHOAL_HOST_DEVICE void add_xor_rotate(std::uint32_t& sum, std::uint32_t term, std::uint32_t& target,
                                      int bits) {
  sum += term;
  target ^= sum;
  target = target << bits | target >> (32 - bits);
}

SHOAL_HOST_DEVICE void quarter_round(std::uint32_t* state, int a, int b, int c, int d) {
  add_xor_rotate(state[a], state[b], state[d], 16);
  add_xor_rotate(state[c], state[d], state[b], 12);
  add_xor_rotate(state[a], state[b], state[d], 8);
  add_xor_rotate(state[c], state[d], state[b], 7);
}

}  // namespace core

// Block number `block` of KeyStream(key, stream), by RFC 8439, section 2.3.
SHOAL_HOST_DEVICE void chacha20_block(const std::uint32_t (&key)[8], std::uint64_t stream,
                                      std::uint64_t block, std::uint64_t (&words)[8]) {
  std::uint32_t start[16] = {0x61707865, 0x3320646E, 0x79622D32, 0x6B206574};
  for (int i = 0; i < 8; ++i) {
    start[4 + i] = key[i];
  }
  for (int half = 0; half < 2; ++half) {
    start[12 + half] = static_cast<std::uint32_t>(block >> (32 * half));
    start[14 + half] = static_cast<std::uint32_t>(stream >> (32 * half));
  }
  std::uint32_t state[16];
  for (int i = 0; i < 16; ++i) {
    state[i] = start[i];
  }
  for (int double_round = 0; double_round < 10; ++double_round) {
    for (int i = 0; i < 4; ++i) {
      core::quarter_round(state, i, 4 + i, 8 + i, 12 + i);
    }
    for (int i = 0; i < 4; ++i) {
      core::quarter_round(state, i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4);
    }
  }
  for (int i = 0; i < 16; i += 2) {
    words[i / 2] = std::uint64_t{state[i + 1] + start[i + 1]} << 32 | (state[i] + start[i]);
  }
}

// A task is one block from the first half of a tile, with its partner from the second half.
inline constexpr int kTasksPerTile = kHalfTile / kWordsPerBlock;

SHOAL_HOST_DEVICE std::int64_t task_count(const NoiseJob& job) {
  return (job.offset % kTile + job.count + kTile - 1) / kTile * kTasksPerTile;
}

template <typename Real>
SHOAL_HOST_DEVICE void add_within_slice(Real* values, const NoiseJob& job, std::int64_t position,
                                        double noise) {
  if (const std::int64_t i = position - job.offset; i >= 0 && i < job.count) {
    values[i] = static_cast<Real>(noisy_value(values[i], noise, job.scales));
  }
}

// Adds noise to, rounds and scales the task's sixteen values.
template <typename Real>
SHOAL_HOST_DEVICE void run_task(Real* values, const NoiseJob& job, std::int64_t task) {
  const std::int64_t start =
      (job.offset / kTile + task / kTasksPerTile) * kTile + task % kTasksPerTile * kWordsPerBlock;
  std::uint64_t first[kWordsPerBlock];
  std::uint64_t second[kWordsPerBlock];
  chacha20_block(job.key, job.stream, start / kWordsPerBlock, first);
  chacha20_block(job.key, job.stream, (start + kHalfTile) / kWordsPerBlock, second);
  for (int i = 0; i < kWordsPerBlock; ++i) {
    const Point noise = gaussian_pair(first[i], second[i], job.scales.stddev_in_grid_units);
    add_within_slice(values, job, start + i, noise.x);
    add_within_slice(values, job, start + i + kHalfTile, noise.y);
  }
}

}  // namespace shoal::detail
