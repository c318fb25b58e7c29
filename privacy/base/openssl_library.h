#pragma once

#include <openssl/crypto.h>

namespace shoal::detail {

// A context of shoal's own, which reads no configuration. The system's may allow only algorithms
// that FIPS approves, and ChaCha20 is not one.
inline OSSL_LIB_CTX* openssl_library() {
  static OSSL_LIB_CTX* const library = OSSL_LIB_CTX_new();
  return library;
}

}  // namespace shoal::detail
