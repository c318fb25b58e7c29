#include "privacy/audit/line_reader.h"

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <cerrno>
#include <iostream>
#include <system_error>
#include <utility>

namespace shoal::detail {
namespace {

constexpr std::size_t kChunkBytes = 1 << 16;
constexpr std::string_view kTooLarge = " is larger than the limit of 4 GB";

// One character is dropped at a time, from either end.
std::size_t leading_space(std::string_view text) {
  if (text.starts_with(' ') || text.starts_with('\t')) {
    return 1;
  }
  if (text.starts_with("\u00A0")) {
    return 2;
  }
  return text.starts_with("\uFEFF") ? 3 : 0;
}

std::size_t trailing_space(std::string_view text) {
  if (text.ends_with(' ') || text.ends_with('\t')) {
    return 1;
  }
  return text.ends_with("\u00A0") ? 2 : 0;
}

}  // namespace

LineReader::LineReader(std::istream& input, std::string name)
    : input_(&input), name_(std::move(name)) {}

LineReader::LineReader(const std::filesystem::path& path) : LineReader(std::cin, "standard input") {
  if (path == "-") {
    return;
  }
  name_ = path.string();
  input_ = &file_;
  file_.open(path, std::ios::binary);
  if (!file_) {
    throw FileError(text("cannot open ", name_, ": ", std::generic_category().message(errno)));
  }
  if (std::filesystem::is_regular_file(path) && std::filesystem::file_size(path) > kMaxInputBytes) {
    throw FileError(text(name_, kTooLarge));
  }
}

std::optional<std::string_view> LineReader::next() {
  if (std::exchange(repeat_, false)) {
    return line_;
  }
  while (advance()) {
    const std::string_view content = trimmed(line_);
    if (!content.empty() && !content.starts_with("//") && !content.starts_with("```")) {
      return line_;
    }
  }
  return std::nullopt;
}

bool LineReader::advance() {
  if (++line_number_ > 2 * kMaxRows) {
    fail("there are more lines than the limit of ", 2 * kMaxRows);
  }
  if (unread_ == buffer_.size() && !read_more()) {
    return false;
  }
  if (after_carriage_return_ && buffer_[unread_] == '\n') {
    ++unread_;
  }
  std::size_t length = 0;
  char ending = '\0';
  while (unread_ + length < buffer_.size() || read_more()) {
    const std::string_view rest = std::string_view(buffer_).substr(unread_ + length);
    const auto* const end =
        std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r' || c == '\0'; });
    length += end - rest.begin();
    if (length > kMaxLineBytes) {
      fail("the line is longer than the limit of 100 MB");
    }
    if (end != rest.end()) {
      ending = *end;
      if (ending == '\0') {
        fail("this is not text; unpack the file, or save it as CSV in UTF-8");
      }
      break;
    }
  }
  line_ = std::string_view(buffer_).substr(unread_, length);
  unread_ += length + (ending == '\0' ? 0 : 1);
  after_carriage_return_ = ending == '\r';
  return true;
}

// Appends at least one byte to what is unread, unless the input has ended.
bool LineReader::read_more() {
  buffer_.erase(0, std::exchange(unread_, 0));
  const std::size_t before = buffer_.size();
  while (buffer_.size() == before) {
    std::string chunk(kChunkBytes, '\0');
    chunk.resize(input_->read(chunk.data(), std::ssize(chunk)).gcount());
    if (input_->bad()) {
      throw FileError(text("cannot read ", name_, ": ", std::generic_category().message(errno)));
    }
    if (chunk.empty()) {
      if (!undecoded_.empty()) {
        fail("the file ends in the middle of a UTF-16 character");
      }
      return false;
    }
    if (bytes_read_ == 0 && (chunk.starts_with("\xFF\xFE") || chunk.starts_with("\xFE\xFF"))) {
      utf16_high_byte_ = chunk.find('\xFE');
    }
    bytes_read_ += std::ssize(chunk);
    if (bytes_read_ > kMaxInputBytes) {
      throw FileError(text(name_, kTooLarge));
    }
    (utf16_high_byte_ ? undecoded_ : buffer_) += chunk;
    if (utf16_high_byte_) {
      decode_utf16();
    }
  }
  return true;
}

void LineReader::decode_utf16() {
  std::u16string units(undecoded_.size() / 2, u'\0');
  for (std::size_t i = 0; i < units.size(); ++i) {
    units[i] = static_cast<std::uint8_t>(undecoded_[2 * i + *utf16_high_byte_]) << 8 |
               static_cast<std::uint8_t>(undecoded_[2 * i + 1 - *utf16_high_byte_]);
  }
  if (!units.empty() && (units.back() & 0xFC00) == 0xD800) {
    units.pop_back();  // Half a character, which waits for the next chunk.
  }
  undecoded_.erase(0, 2 * units.size());
  try {
    buffer_ += boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop);
  } catch (const boost::locale::conv::conversion_error&) {
    fail("the text from here on is not valid UTF-16; save the file in UTF-8");
  }
}

std::string_view trimmed(std::string_view text) {
  while (const std::size_t width = leading_space(text)) {
    text.remove_prefix(width);
  }
  while (const std::size_t width = trailing_space(text)) {
    text.remove_suffix(width);
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return lower;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kShown = 40;
  std::string shown(text.substr(0, kShown));
  std::ranges::replace_if(shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return '"' + shown + (text.size() > kShown ? "...\"" : "\"");
}

}  // namespace shoal::detail
