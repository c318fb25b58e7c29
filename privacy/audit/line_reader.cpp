#include "privacy/audit/line_reader.h"

#include <algorithm>
#include <boost/endian/arithmetic.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <cerrno>
#include <cstring>
#include <iostream>
#include <ranges>
#include <system_error>
#include <utility>

#include "privacy/audit/grammar.h"
#include "privacy/base/memory.h"

namespace shoal::detail {
namespace {

constexpr std::size_t kChunkBytes = 1 << 16;
constexpr std::string_view kTooLarge = " is larger than the limit of 4 GB";

// Takes the whole characters out of `bytes`, which may end inside one.
template <typename Unit>
std::string take_utf16(std::string& bytes) {
  namespace locale = boost::locale;
  const auto* const units = reinterpret_cast<const Unit*>(bytes.data());
  std::size_t count = bytes.size() / 2;
  if (count > 0 && locale::utf::utf_traits<char16_t>::is_first_surrogate(units[count - 1])) {
    --count;
  }
  std::string utf8 = locale::conv::utf_to_utf<char>(units, units + count, locale::conv::stop);
  bytes.erase(0, 2 * count);
  return utf8;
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
  if (unread_.size() < 2) {
    read_more();  // CR LF may straddle two chunks.
  }
  unread_.remove_prefix(matched_length(x3::eol, unread_));
  std::size_t length = 0;
  do {
    // Also stops at a zero byte, such as the one after buffer_.
    length += std::strcspn(unread_.data() + length, "\r\n");
    if (length > kMaxLineBytes) {
      fail("the line is longer than the limit of 100 MB");
    }
  } while (length == unread_.size() && read_more());
  line_ = unread_.substr(0, length);
  unread_.remove_prefix(length);
  if (unread_.starts_with('\0')) {
    fail("this is not text; unpack the file, or save it as CSV in UTF-8");
  }
  return !line_.empty() || !unread_.empty();
}

// Appends a chunk to what is unread. False if the input has ended.
bool LineReader::read_more() {
  std::string chunk(kChunkBytes, '\0');
  chunk.resize(input_->read(chunk.data(), std::ssize(chunk)).gcount());
  if (input_->bad()) {
    throw FileError(text("cannot read ", name_, ": ", std::generic_category().message(errno)));
  }
  if (chunk.empty() && !undecoded_.empty()) {
    fail("the file ends in the middle of a UTF-16 character");
  }
  if (bytes_read_ == 0) {
    decode_ = chunk.starts_with("\xFF\xFE")   ? take_utf16<boost::endian::little_uint16_t>
              : chunk.starts_with("\xFE\xFF") ? take_utf16<boost::endian::big_uint16_t>
                                              : nullptr;
  }
  bytes_read_ += std::ssize(chunk);
  if (bytes_read_ > kMaxInputBytes) {
    throw FileError(text(name_, kTooLarge));
  }
  buffer_.erase(0, buffer_.size() - unread_.size());
  try {
    unread_ = decode_ ? buffer_.append(decode_(undecoded_.append(chunk))) : buffer_.append(chunk);
  } catch (const boost::locale::conv::conversion_error&) {
    fail("the text from here on is not valid UTF-16; save the file in UTF-8");
  }
  return !chunk.empty();
}

std::string need_of_file(const LineReader& lines) {
  constexpr std::int64_t kBytesPerRow = 50;
  return text("auditing ", lines.name(), " needs about ", kBytesPerRow,
              " bytes for each index or score in it, and so up to ",
              memory_size(kBytesPerRow * kMaxRows), ". Memory ran out after ", lines.line_number(),
              " lines; allow more, and remove any columns that the audit does not need");
}

std::string_view trimmed(std::string_view text) {
  constexpr auto kSpaceBackwards = x3::lit(' ') | '\t' | "\xA0\xC2";  // The last is U+00A0.
  text.remove_prefix(matched_length(*kLeadingSpace, text));
  text.remove_suffix(matched_length(*kSpaceBackwards, std::views::reverse(text)));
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
