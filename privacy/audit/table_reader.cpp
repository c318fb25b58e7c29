#include "privacy/audit/table_reader.h"

#include <algorithm>
#include <utility>

#include "privacy/audit/grammar.h"

namespace shoal::detail {
namespace {

constexpr int kMaxTitleLines = 100;
constexpr std::size_t kMaxRowBytes = 1'000'000;

// As *~x3::char_(stop), but with memchr, which long cells need.
struct UpTo : x3::parser<UpTo> {
  using attribute_type = x3::unused_type;
  bool parse(const char*& at, const char* end, const auto&... /*context*/) const {
    at += std::min<std::size_t>(std::string_view(at, end).find(stop), end - at);
    return true;
  }
  char stop;
};

// Doubled quotes stay doubled: no wanted cell holds any.
std::string_view unquoted(std::string_view cell) {
  const bool quoted = cell.starts_with('"') && cell.ends_with('"');
  return quoted ? trimmed(cell.substr(1, cell.size() - 2)) : cell;
}

// Only a quote at the start of a cell opens a quotation, so that 5" may stand in a note. The
// grammar is built once, as that costs more than parsing a row.
auto splitter(char delimiter, std::vector<std::string_view>& cells) {
  const auto quotation = '"' >> UpTo{.stop = '"'} % (x3::lit('"') >> '"') >> '"';
  const auto cell = x3::raw[(quotation | !x3::lit('"')) >> UpTo{.stop = delimiter}];
  const auto keep = [&cells](const auto& match) {
    const std::string_view text(x3::_attr(match).begin(), x3::_attr(match).end());
    const std::string_view content = unquoted(trimmed(text));
    cells.emplace_back(content.data(), content.size());
  };
  const auto row = (*(kLeadingSpace - delimiter) >> cell[keep]) % delimiter;
  return [&cells, row](std::string_view line) {
    cells.clear();
    return matched_length(row, line) == line.size();
  };
}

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
    split_ = splitter(delimiter, cells_);
    split_(line);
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
    if (!split_(*line)) {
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
    if (split_(joined_)) {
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
