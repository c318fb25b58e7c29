#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "privacy/random/chacha_core.h"
#include "shoal/privacy/key.h"

// What the library itself may do with a key.
namespace shoal::detail {

inline constexpr std::size_t kKeyBytes = 32;

// An independent key for each (purpose, index), which reveals nothing about `key`.
Key derive_key(const Key& key, std::string_view purpose, std::uint64_t index = 0);

// `key` mixed with new entropy from the system, even if it was seeded. Other ranks do not hold the
// result, so mix first and share afterwards. A seeded key stays marked as insecure.
Key with_fresh_entropy(const Key& key);

// The key of a new engine or mechanism: with fresh entropy, unless `key` was seeded.
Key key_for_new_run(const Key& key);

// A key on its way to the other ranks: its bytes, then whether it is secure.
struct ExportedKey {
  std::array<std::uint8_t, kKeyBytes + 1> bytes{};
  ~ExportedKey();
};

ExportedKey export_key(const Key& key);
// Every rank, the sender too, calls this on what was broadcast. The result is marked as shared.
Key import_shared_key(const ExportedKey& exported);

// Zeroes memory that held a secret, in a way that the compiler does not optimise away.
void wipe(void* memory, std::size_t size);

// A plain value that holds a secret.
template <typename Value>
struct Wiped {
  Value value;
  ~Wiped() { wipe(&value, sizeof(value)); }
};

ChachaKey chacha_key(const Key& key);

struct KeyAccess {
  static std::span<const std::uint8_t, kKeyBytes> bytes(const Key& key) { return key.bytes_; }
  static Key from_bytes(std::span<const std::uint8_t, kKeyBytes> bytes, bool secure, bool shared);
};

}  // namespace shoal::detail
