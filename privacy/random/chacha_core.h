#pragma once

#include <cstdint>

#include "privacy/base/host_device.h"

// Single blocks of ChaCha20, for a GPU's threads and for reads at scattered places, where OpenSSL
// would take longer to start than to run. The tests hold it against OpenSSL.
namespace shoal::detail {

inline constexpr int kWordsPerBlock = 16;

// A key's bytes. Wipe it after use.
struct ChachaKey {
  std::uint32_t words[8];
};

struct ChachaBlock {
  std::uint32_t words[kWordsPerBlock];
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
SHOAL_HOST_DEVICE ChachaBlock chacha20_block(const ChachaKey& key, std::uint64_t stream,
                                             std::uint64_t block) {
  ChachaBlock start{{0x61707865, 0x3320646E, 0x79622D32, 0x6B206574}};
  for (int i = 0; i < 8; ++i) {
    start.words[4 + i] = key.words[i];
  }
  for (int half = 0; half < 2; ++half) {
    start.words[12 + half] = static_cast<std::uint32_t>(block >> (32 * half));
    start.words[14 + half] = static_cast<std::uint32_t>(stream >> (32 * half));
  }
  ChachaBlock state = start;
  for (int double_round = 0; double_round < 10; ++double_round) {
    core::quarter_round(state.words, 0, 4, 8, 12);
    core::quarter_round(state.words, 1, 5, 9, 13);
    core::quarter_round(state.words, 2, 6, 10, 14);
    core::quarter_round(state.words, 3, 7, 11, 15);
    core::quarter_round(state.words, 0, 5, 10, 15);
    core::quarter_round(state.words, 1, 6, 11, 12);
    core::quarter_round(state.words, 2, 7, 8, 13);
    core::quarter_round(state.words, 3, 4, 9, 14);
  }
  for (int i = 0; i < kWordsPerBlock; ++i) {
    state.words[i] += start.words[i];
  }
  return state;
}

}  // namespace shoal::detail
