#pragma once

#include <array>
#include <cstdint>

namespace shoal {

namespace detail {
struct KeyAccess;
}

/// The secret from which batches and noise are drawn. It cannot be printed or read back, and every
/// copy wipes its bytes when it is destroyed.
class Key {
 public:
  /// A fresh 256-bit key from the operating system.
  Key();

  /// The same key on every machine, for tests. Whoever guesses the seed can subtract the noise, so
  /// a run that uses it has no guarantee, and its report says `secure: false`.
  static Key insecure_from_seed(std::uint64_t seed);

  Key(const Key&) = default;
  Key& operator=(const Key&) = default;
  ~Key();

  /// False for a key that stems from a seed.
  bool secure() const { return secure_; }
  /// Whether every rank holds this key: it was sent to all of them, or stems from a seed.
  bool is_shared() const { return shared_; }

 private:
  friend struct detail::KeyAccess;
  Key(bool secure, bool shared) : secure_(secure), shared_(shared) {}

  std::array<std::uint8_t, 32> bytes_{};
  bool secure_ = true;
  bool shared_ = false;
};

}  // namespace shoal
