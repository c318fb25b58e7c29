#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "privacy/audit/line_reader.h"

namespace shoal::detail {

struct Column {
  std::string_view name;
  bool required = true;
};

// Some named columns of a CSV file. The header is the first line that names all the required ones,
// and it decides between commas, semicolons, tabs and bars.
class TableReader {
 public:
  // `expected` ends the message for a file without such a header.
  TableReader(LineReader& lines, std::vector<Column> columns, std::string_view expected);

  // Moves to the next row that is neither empty nor the header again.
  bool next();

  // Columns are numbered as they were given to the constructor.
  bool has(std::size_t column) const { return positions_[column].has_value(); }
  // Never empty.
  std::string_view cell(std::size_t column) const;
  char delimiter() const { return delimiter_; }

  template <typename... Parts>
  [[noreturn]] void fail(std::size_t column, const Parts&... cause) const {
    lines_.fail(columns_[column].name, ' ', excerpt(cell(column)), ' ', cause...);
  }

 private:
  bool adopt_header(std::string_view line);
  void split_quoted(std::string_view first_line);
  bool repeats_header() const;

  LineReader& lines_;
  std::vector<Column> columns_;
  char delimiter_ = ',';
  std::vector<std::optional<std::size_t>> positions_;
  std::size_t width_ = 0;
  std::int64_t rows_ = 0;
  // A row that spans lines, because a quoted cell does.
  std::string joined_;
  std::vector<std::string_view> cells_;
  // Fills cells_. False if the line ends inside quotes.
  std::function<bool(std::string_view line)> split_;
};

}  // namespace shoal::detail
