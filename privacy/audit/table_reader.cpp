#include "privacy/audit/table_reader.h"

#include <algorithm>
#include <utility>

namespace shoal::detail {
namespace {

constexpr int kMaxTitleLines = 100;
constexpr std::size_t kMaxRowBytes = 1'000'000;

// Passing over such a line as a title would lose a row.
bool looks_like_data(std::string_view line) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const std::size_t mark = line.find_first_of(",;\t|");
  return line.find_first_not_of("0123456789+-.,;|\t\" ") == line.npos && mark != line.npos &&
         std::ranges::any_of(line.substr(0, mark), is_digit) &&
         std::ranges::any_of(line.substr(mark), is_digit);
}

// A header may be written as a comment, as NumPy's savetxt does.
std::string column_name(std::string_view cell) {
  return lower_case(trimmed(cell.starts_with('#') ? cell.substr(1) : cell));
}

}  // namespace

TableReader::TableReader(LineReader& lines, std::vector<Column> columns, std::string_view expected)
    : lines_(lines), columns_(std::move(columns)) {
  std::optional<std::string_view> line = lines.next();
  if (!line) {
    throw FileError(text(lines.name(), " is empty; ", expected));
  }
  const std::int64_t first_number = lines.line_number();
  const std::string first_line = excerpt(*line);
  for (int titles = 0; line && titles <= kMaxTitleLines; ++titles, line = lines.next()) {
    if (line->size() <= kMaxRowBytes && adopt_header(*line)) {
      return;
    }
    if (looks_like_data(*line)) {
      break;
    }
  }
  lines.fail_at(first_number, "no header was found in or below ", first_line, "; ", expected);
}

bool TableReader::adopt_header(std::string_view line) {
  for (const char delimiter : {',', ';', '\t', '|'}) {
    delimiter_ = delimiter;
    split(line);
    std::vector<std::string> names(cells_.size());
    std::ranges::transform(cells_, names.begin(), column_name);
    const auto count = [&](const Column& column) { return std::ranges::count(names, column.name); };
    if (std::ranges::any_of(columns_,
                            [&](const Column& c) { return c.required && count(c) == 0; })) {
      continue;
    }
    for (const Column& column : columns_) {
      if (count(column) > 1) {
        lines_.fail("the header has more than one column named ", column.name, "; keep one");
      }
      const std::size_t position = std::ranges::find(names, column.name) - names.begin();
      positions_.push_back(count(column) == 1 ? std::optional(position) : std::nullopt);
    }
    width_ = names.size();
    return true;
  }
  return false;
}

bool TableReader::next() {
  while (const std::optional<std::string_view> line = lines_.next()) {
    if (line->size() > kMaxRowBytes) {
      lines_.fail("the row is longer than the limit of 1 MB");
    }
    if (!split(*line)) {
      split_quoted(*line);
    }
    while (!cells_.empty() && cells_.back().empty()) {
      cells_.pop_back();
    }
    if (cells_.empty() || repeats_header()) {
      continue;
    }
    if (cells_.size() > width_) {
      lines_.fail("the row has ", cells_.size(), " cells, but the header has ", width_,
                  "; put quotes around a cell that contains the separator");
    }
    if (++rows_ > kMaxRows) {
      lines_.fail("there are more rows than the limit of ", kMaxRows);
    }
    return true;
  }
  return false;
}

std::string_view TableReader::cell(std::size_t column) const {
  const std::size_t position = *positions_[column];
  if (position >= cells_.size() || cells_[position].empty()) {
    lines_.fail("the row has no ", columns_[column].name, "; fill it in or remove the row");
  }
  return cells_[position];
}

// False if the line ends inside quotes. Doubled quotes stay doubled: no wanted cell holds any.
bool TableReader::split(std::string_view line) {
  cells_.clear();
  while (true) {
    std::size_t end = std::min(line.find(delimiter_), line.size());
    std::string_view cell = trimmed(line.substr(0, end));
    if (cell.starts_with('"')) {
      std::size_t closing = line.find('"', line.find('"') + 1);
      while (closing != line.npos && line.substr(closing).starts_with("\"\"")) {
        closing = line.find('"', closing + 2);
      }
      if (closing == line.npos) {
        return false;
      }
      end = std::min(line.find(delimiter_, closing), line.size());
      cell = trimmed(line.substr(0, end));
      if (cell.ends_with('"')) {
        cell = trimmed(cell.substr(1, cell.size() - 2));
      }
    }
    cells_.push_back(cell);
    if (end == line.size()) {
      return true;
    }
    line.remove_prefix(end + 1);
  }
}

void TableReader::split_quoted(std::string_view first_line) {
  constexpr int kMaxLinesInRow = 50;
  const std::int64_t first_number = lines_.line_number();
  joined_ = first_line;
  for (int count = 1; count < kMaxLinesInRow; ++count) {
    const std::optional<std::string_view> line = lines_.next();
    if (!line || joined_.size() + line->size() > kMaxRowBytes) {
      break;
    }
    joined_.append(" ").append(*line);
    if (split(joined_)) {
      return;
    }
  }
  lines_.fail_at(first_number, "a quote is opened and not closed");
}

// Logs of several ranks are often joined with their headers.
bool TableReader::repeats_header() const {
  const std::size_t first = *positions_.front();
  if (first >= cells_.size() || cells_[first].size() < columns_.front().name.size() ||
      column_name(cells_[first]) != columns_.front().name) {
    return false;
  }
  for (std::size_t column = 1; column < columns_.size(); ++column) {
    if (has(column) && column_name(cell(column)) != columns_[column].name) {
      return false;
    }
  }
  return true;
}

}  // namespace shoal::detail
