#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "shoal/privacy/key.h"

struct evp_cipher_ctx_st;

namespace shoal::detail {

// OpenSSL's ChaCha20 key stream, read as little-endian words. State words
// 12 and 13 count the blocks, and words 14 and 15 hold `stream`.
class KeyStream {
 public:
  KeyStream(const Key& key, std::uint64_t stream, std::uint64_t first_block = 0);

  // Overwrites `words` with the next ones of the stream.
  template <typename Words>
  void fill(Words& words) {
    fill_bytes(std::as_writable_bytes(std::span(words)));
  }

 private:
  void fill_bytes(std::span<std::byte> target);

  // Freeing the context wipes it.
  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> context_;
};

// Uniform draws from one key stream.
class RandomStream {
 public:
  RandomStream(const Key& key, std::uint64_t stream) : source_(key, stream) {}
  RandomStream(const RandomStream&) = delete;
  RandomStream& operator=(const RandomStream&) = delete;
  ~RandomStream();

  std::uint64_t word() {
    if (used_ == buffer_.size()) {
      source_.fill(buffer_);
      used_ = 0;
    }
    return buffer_[used_++];
  }

  // Exactly uniform on 0, ..., bound - 1, by Lemire's multiplication with rejection. bound >= 1.
  std::uint64_t below(std::uint64_t bound) {
    while (true) {
      const __uint128_t product = static_cast<__uint128_t>(word()) * bound;
      const auto low = static_cast<std::uint64_t>(product);
      // The first test spares nearly every draw the division.
      if (low >= bound || low >= (0 - bound) % bound) {
        return static_cast<std::uint64_t>(product >> 64);
      }
    }
  }

  // Uniform on the multiples of 2^-53 in [0, 1).
  double unit() { return static_cast<double>(word() >> 11) * 0x1p-53; }

 private:
  KeyStream source_;
  std::array<std::uint64_t, 256> buffer_{};
  std::size_t used_ = buffer_.size();
};

}  // namespace shoal::detail
