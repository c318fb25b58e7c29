#pragma once

#include <sstream>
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

// One line of valid UTF-8 that cannot steer a terminal or reorder what is around it. Stray bytes,
// controls and invisible marks are spelled out, as in \xe9 and \u202e. A second pass changes
// nothing.
std::string printable(std::string_view words);
// The same for a message that may have several lines.
std::string printable_lines(std::string_view words);

}  // namespace shoal::detail
