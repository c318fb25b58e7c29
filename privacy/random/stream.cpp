#include "privacy/random/stream.h"

#include <openssl/evp.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "privacy/base/openssl_library.h"
#include "privacy/random/keys.h"

namespace shoal::detail {
namespace {

static_assert(std::endian::native == std::endian::little,
              "ranks must read the key stream alike, and only little-endian machines are covered");

// The key stream is the encryption of these.
alignas(64) constexpr std::array<unsigned char, 8192> kZeros{};

// Fetched once: a lookup takes a lock, and costs more than a short stream. Some systems demand
// FIPS in every context, which the query sets aside.
const EVP_CIPHER* chacha20() {
  static const EVP_CIPHER* const cipher = EVP_CIPHER_fetch(openssl_library(), "ChaCha20", "-fips");
  if (cipher == nullptr) {
    throw std::runtime_error(
        "this OpenSSL offers no ChaCha20, which shoal needs. Use a build of OpenSSL 3 that has it, "
        "such as conda-forge's");
  }
  return cipher;
}

void check(bool succeeded) {
  if (!succeeded) {
    throw std::runtime_error("OpenSSL failed to produce a ChaCha20 stream");
  }
}

}  // namespace

KeyStream::KeyStream(const Key& key, std::uint64_t stream, std::uint64_t first_block)
    : context_(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free) {
  const auto start = std::bit_cast<std::array<unsigned char, 16>>(std::array{first_block, stream});
  check(context_ != nullptr &&
        EVP_EncryptInit_ex2(context_.get(), chacha20(), KeyAccess::bytes(key).data(), start.data(),
                            nullptr) == 1);
}

void KeyStream::fill_bytes(std::span<std::byte> target) {
  std::span bytes(reinterpret_cast<unsigned char*>(target.data()), target.size());
  while (!bytes.empty()) {
    const auto wanted = static_cast<int>(std::min(bytes.size(), kZeros.size()));
    int written = 0;
    const int status =
        EVP_EncryptUpdate(context_.get(), bytes.data(), &written, kZeros.data(), wanted);
    check(status == 1 && written == wanted);
    bytes = bytes.subspan(wanted);
  }
}

RandomStream::~RandomStream() {
  wipe(buffer_.data(), sizeof(buffer_));
}

}  // namespace shoal::detail
