#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"

namespace shoal::detail {

inline constexpr std::int64_t kMaxInputBytes = 4'000'000'000;
inline constexpr std::size_t kMaxLineBytes = 100'000'000;
inline constexpr std::int64_t kMaxRows = 50'000'000;

// Text as people save it, a line at a time: UTF-8, or UTF-16 with its byte-order mark, and any
// kind of line ending. Every failure is a FileError.
class LineReader {
 public:
  // "-" is standard input.
  explicit LineReader(const std::filesystem::path& path);
  LineReader(std::istream& input, std::string name);

  // The next line that is not blank, a // comment or a Markdown fence, valid until the next call.
  std::optional<std::string_view> next();
  // Makes next() return the same line again.
  void put_back() { repeat_ = true; }

  const std::string& name() const { return name_; }
  std::int64_t line_number() const { return line_number_; }

  template <typename... Parts>
  [[noreturn]] void fail_at(std::int64_t line, const Parts&... cause) const {
    throw FileError(text(name_, ", line ", line, ": ", cause...));
  }
  template <typename... Parts>
  [[noreturn]] void fail(const Parts&... cause) const {
    fail_at(line_number_, cause...);
  }

 private:
  bool advance();
  bool read_more();

  std::ifstream file_;
  std::istream* input_;
  std::string name_;
  std::int64_t bytes_read_ = 0;
  // Null for UTF-8, which passes unchecked, so that a note may be in any code page.
  std::string (*decode_)(std::string& bytes) = nullptr;
  std::string undecoded_;
  std::string buffer_ = "\n";
  // The end of buffer_, from the ending of the line before.
  std::string_view unread_ = buffer_;
  std::string_view line_;
  std::int64_t line_number_ = 0;
  bool repeat_ = false;
};

// What to say when the audit of this file runs out of memory.
std::string need_of_file(const LineReader& lines);

// Without the spaces around it, no-break spaces and byte-order marks included.
std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
// The start of a user's text, in quotes and in printable ASCII, for a message.
std::string excerpt(std::string_view text);

}  // namespace shoal::detail
