#include "privacy/random/keys.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string>
#include <system_error>

#include "privacy/base/openssl_library.h"

namespace shoal {
namespace {

using KeyBytes = std::array<std::uint8_t, detail::kKeyBytes>;

// HMAC-SHA-256 of `message` under `key`, as a key with the given marks.
Key hmac(const Key& key, std::span<const std::uint8_t> message, bool shared) {
  const auto secret = detail::KeyAccess::bytes(key);
  KeyBytes digest;
  if (EVP_Q_mac(detail::openssl_library(), "HMAC", nullptr, "SHA256", nullptr, secret.data(),
                secret.size(), message.data(), message.size(), digest.data(), digest.size(),
                nullptr) == nullptr) {
    throw std::runtime_error("OpenSSL could not compute HMAC-SHA-256");
  }
  const Key result = detail::KeyAccess::from_bytes(digest, key.secure(), shared);
  detail::wipe(digest.data(), digest.size());
  return result;
}

}  // namespace

Key::Key() {
  // Straight from the kernel: a generator inside the process could be copied by fork.
  if (getentropy(bytes_.data(), bytes_.size()) != 0) {
    throw std::system_error(errno, std::generic_category(),
                            "the operating system gave no entropy for a key");
  }
}

Key Key::insecure_from_seed(std::uint64_t seed) {
  return detail::derive_key(Key(/*secure=*/false, /*shared=*/true), "insecure seed", seed);
}

Key::~Key() {
  detail::wipe(bytes_.data(), bytes_.size());
}

namespace detail {

Key derive_key(const Key& key, std::string_view purpose, std::uint64_t index) {
  // The index has a fixed width, so no two (purpose, index) pairs give the same message.
  std::string message(purpose);
  for (int shift = 0; shift < 64; shift += 8) {
    message.push_back(static_cast<char>(index >> shift));
  }
  return hmac(key, {reinterpret_cast<const std::uint8_t*>(message.data()), message.size()},
              key.is_shared());
}

Key with_fresh_entropy(const Key& key) {
  const Key entropy;
  return hmac(derive_key(key, "fresh entropy"), KeyAccess::bytes(entropy), /*shared=*/false);
}

Key key_for_new_run(const Key& key) {
  return key.secure() ? with_fresh_entropy(key) : key;
}

ExportedKey::~ExportedKey() {
  wipe(bytes.data(), bytes.size());
}

ExportedKey export_key(const Key& key) {
  ExportedKey exported;
  std::ranges::copy(KeyAccess::bytes(key), exported.bytes.begin());
  exported.bytes.back() = key.secure() ? 1 : 0;
  return exported;
}

Key import_shared_key(const ExportedKey& exported) {
  // A buffer that the broadcast never filled holds zeros, and so counts as insecure.
  return KeyAccess::from_bytes(std::span(exported.bytes).first<kKeyBytes>(),
                               exported.bytes.back() == 1, /*shared=*/true);
}

void wipe(void* memory, std::size_t size) {
  OPENSSL_cleanse(memory, size);
}

ChachaKey chacha_key(const Key& key) {
  ChachaKey words;
  std::memcpy(&words, KeyAccess::bytes(key).data(), sizeof(words));
  return words;
}

Key KeyAccess::from_bytes(std::span<const std::uint8_t, kKeyBytes> bytes, bool secure,
                          bool shared) {
  Key key(secure, shared);
  std::ranges::copy(bytes, key.bytes_.begin());
  return key;
}

}  // namespace detail
}  // namespace shoal
