#include "privacy/base/sha256.h"

#include <openssl/evp.h>
#include <openssl/rand.h>

#include <stdexcept>

#include "privacy/base/openssl_library.h"

namespace shoal::detail {
namespace {

void check_openssl(int status, const char* task) {
  if (status != 1) {
    throw std::runtime_error(std::string("OpenSSL failed to ") + task);
  }
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  static const EVP_MD* const sha256 = EVP_MD_fetch(openssl_library(), "SHA256", nullptr);
  check_openssl(context_ ? EVP_DigestInit_ex2(context_.get(), sha256, nullptr) : 0, "hash");
}

Sha256& Sha256::add(std::string_view bytes) {
  check_openssl(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()), "hash");
  return *this;
}

Sha256::Digest Sha256::finish() {
  Digest digest{};
  check_openssl(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr), "hash");
  check_openssl(EVP_DigestInit_ex2(context_.get(), nullptr, nullptr), "hash");
  return digest;
}

std::string to_hex(std::span<const std::uint8_t> bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  hex.reserve(2 * bytes.size());
  for (const std::uint8_t byte : bytes) {
    hex += kDigits[byte / 16];
    hex += kDigits[byte % 16];
  }
  return hex;
}

std::string random_id() {
  std::array<std::uint8_t, 16> bytes{};
  check_openssl(RAND_bytes_ex(openssl_library(), bytes.data(), bytes.size(), 0),
                "draw random bytes");
  return to_hex(bytes);
}

}  // namespace shoal::detail
