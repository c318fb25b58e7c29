#pragma once

#include <sstream>
#include <string>

namespace shoal::detail {

// Joins the parts as a stream prints them.
template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

}  // namespace shoal::detail
