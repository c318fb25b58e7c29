#include "privacy/base/text.h"

#include <algorithm>
#include <array>
#include <boost/locale/utf.hpp>
#include <iomanip>
#include <utility>

namespace shoal::detail {
namespace {

namespace utf = boost::locale::utf;

// The joiners U+200C and U+200D are left alone, since Persian and the Indic scripts need them.
constexpr auto kUnprintableRanges = std::to_array<std::pair<utf::code_point, utf::code_point>>({
    {0x00, 0x1f},        // controls
    {0x7f, 0x9f},        // more controls
    {0x61c, 0x61c},      // Arabic letter mark
    {0x200b, 0x200b},    // zero-width space
    {0x200e, 0x200f},    // direction marks
    {0x2028, 0x202e},    // line separators, embeddings and overrides
    {0x2060, 0x206f},    // invisible operators and isolates
    {0xfeff, 0xfeff},    // byte order mark
    {0xfff9, 0xfffb},    // annotations
    {0xfffe, 0xffff},    // not characters
    {0xe0000, 0xe007f},  // tags
});

std::string in_hex(const char* prefix, utf::code_point value, int digits) {
  return text(prefix, std::hex, std::setfill('0'), std::setw(digits), value);
}

std::string with_escapes(std::string_view words, bool keep_lines) {
  std::string result;
  while (!words.empty()) {
    auto next = words.begin();
    const utf::code_point letter = utf::utf_traits<char>::decode(next, words.end());
    const auto holds_letter = [&](const auto& range) {
      return range.first <= letter && letter <= range.second;
    };
    if (letter == utf::illegal || letter == utf::incomplete) {
      next = words.begin() + 1;
      result += in_hex("\\x", static_cast<unsigned char>(words.front()), 2);
    } else if ((keep_lines && letter == '\n') ||
               std::ranges::none_of(kUnprintableRanges, holds_letter)) {
      result.append(words.begin(), next);
    } else {
      result += letter < 0x80      ? in_hex("\\x", letter, 2)
                : letter < 0x10000 ? in_hex("\\u", letter, 4)
                                   : in_hex("\\U", letter, 8);
    }
    words = {next, words.end()};
  }
  return result;
}

}  // namespace

std::string printable(std::string_view words) {
  return with_escapes(words, false);
}

std::string printable_lines(std::string_view words) {
  return with_escapes(words, true);
}

}  // namespace shoal::detail
