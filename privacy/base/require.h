#pragma once

#include <cmath>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace shoal::detail {

// Joins the parts as a stream prints them.
template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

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
