#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace shoal::detail {

// SHA-256 of bytes that arrive in pieces.
class Sha256 {
 public:
  using Digest = std::array<std::uint8_t, 32>;

  Sha256();
  Sha256& add(std::string_view bytes);
  // Also starts the next message.
  Digest finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// Two lower-case digits for each byte.
std::string to_hex(std::span<const std::uint8_t> bytes);

// 32 random hexadecimal digits, which depend on no key.
std::string random_id();

}  // namespace shoal::detail
