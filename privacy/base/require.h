#pragma once

#include <cmath>
#include <stdexcept>
#include <string_view>

#include "privacy/base/text.h"

namespace shoal::detail {

// Throws std::invalid_argument with the joined parts unless `holds`. State the condition that must
// be true, so that NaN fails it.
template <typename... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) {
    throw std::invalid_argument(text(parts...));
  }
}

inline void require_positive(std::string_view name, double value) {
  require(std::isfinite(value) && value > 0, name, " must be finite and above 0, got ", value);
}

}  // namespace shoal::detail
