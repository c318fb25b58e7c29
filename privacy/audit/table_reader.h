#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "privacy/audit/line_reader.h"

namespace shoal::detail {

// What one column may be called, the usual name first.
using ColumnNames = std::vector<std::string>;

// In lower case, and without the # of a header that is written as a comment.
std::string column_name(std::string_view cell);

// Where the header has the first of `wanted` that it has at all, spaces, '-' and '_' aside.
std::optional<std::size_t> find_column(std::span<const std::string> header,
                                       const ColumnNames& wanted);

// The cells of a CSV file. The header is the first line that names all the required columns, and
// it decides between commas, semicolons, tabs, bars and spaces.
class TableReader {
 public:
  // Without a header, the first line must be all numbers, and the columns are named 1, 2 and so on.
  enum class Header { needed, optional };

  // `expected` ends the message for a file without such a header.
  TableReader(LineReader& lines, const std::vector<ColumnNames>& required,
              std::string_view expected, Header header = Header::needed);

  bool has_header() const { return !header_.empty(); }
  const std::vector<std::string>& names() const { return names_; }
  // Where the header has the required columns.
  const std::vector<std::size_t>& required() const { return required_; }
  void require_unique(std::size_t column) const;
  char delimiter() const { return delimiter_; }

  // Moves to the next row that is not empty, a comment or the header again.
  bool next();

  std::string_view content(std::size_t column) const {
    return column < cells_.size() ? cells_[column] : std::string_view();
  }
  // The same, but never empty.
  std::string_view cell(std::size_t column) const;

  template <typename... Parts>
  [[noreturn]] void fail(std::size_t column, const Parts&... cause) const {
    lines_.fail(names_[column], ' ', excerpt(cell(column)), ' ', cause...);
  }

 private:
  void split_at(char delimiter);
  bool number_columns(std::string_view line);
  bool adopt_header(const std::string& line, const std::vector<ColumnNames>& required);
  bool look_at_first_row();
  bool is_comment(std::string_view line) const;
  void drop_row_number();
  void split_quoted(std::string_view first_line);
  bool repeats_header() const;

  LineReader& lines_;
  std::string header_;
  std::int64_t header_number_ = 0;
  std::vector<std::string> names_;
  std::vector<std::size_t> required_;
  char delimiter_ = ',';
  // Set if each row begins with its number, which the header does not name. R writes tables so.
  std::optional<std::int64_t> first_row_number_;
  std::int64_t row_number_ = 0;
  std::int64_t rows_ = 0;
  // A row that spans lines, because a quoted cell does.
  std::string joined_;
  std::vector<std::string_view> cells_;
  // Fills cells_. False if the line ends inside quotes.
  std::function<bool(std::string_view line)> split_;
};

}  // namespace shoal::detail
