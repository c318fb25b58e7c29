#include "privacy/audit/table_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "privacy/accounting/names.h"
#include "privacy/audit/grammar.h"
#include "privacy/audit/numbers.h"

namespace shoal::detail {
namespace {

constexpr int kMaxTitleLines = 100;
constexpr std::size_t kMaxRowBytes = 1'000'000;
// A space comes last, as it may stand beside any of the others.
constexpr std::array kDelimiters{',', ';', '\t', '|', ' '};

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
  return [&cells, row, delimiter](std::string_view line) {
    cells.clear();
    const bool whole = matched_length(row, line) == line.size();
    if (delimiter == ' ') {
      std::erase_if(cells, [](std::string_view cell) { return cell.empty(); });
    }
    return whole;
  };
}

bool has_digit(std::string_view text) {
  return text.find_first_of("0123456789") != text.npos;
}

// With a comma at its end, a number is only part of a row that commas divide.
bool is_number(std::string_view cell) {
  return parse_real(cell) && !cell.ends_with(',');
}

// Passing over such a line as a title would lose a row.
bool looks_like_data(std::string_view line) {
  const std::size_t mark = line.find_first_of(",;\t| ");
  return line.find_first_not_of("0123456789eE+-.,;|\t\" ") == line.npos && mark != line.npos &&
         has_digit(line.substr(0, mark)) && has_digit(line.substr(mark));
}

}  // namespace

std::string column_name(std::string_view cell) {
  cell = trimmed(cell);
  return lower_case(trimmed(cell.starts_with('#') ? cell.substr(1) : cell));
}

std::optional<std::size_t> find_column(std::span<const std::string> header,
                                       const ColumnNames& wanted) {
  for (const std::string& name : wanted) {
    auto found = std::ranges::find(header, name);
    if (found == header.end()) {
      found = std::ranges::find(header, accounting::folded(name), accounting::folded);
    }
    if (found != header.end()) {
      return found - header.begin();
    }
  }
  return std::nullopt;
}

TableReader::TableReader(LineReader& lines, const std::vector<ColumnNames>& required,
                         std::string_view expected, Header header)
    : lines_(lines) {
  std::optional<std::string_view> next = lines.next();
  if (!next) {
    throw FileError(text(lines.name(), " is empty; ", expected));
  }
  const std::int64_t first_number = lines.line_number();
  const std::string first_line = excerpt(*next);
  if (header == Header::optional && next->size() <= kMaxRowBytes && number_columns(*next)) {
    return;
  }
  for (int titles = 0; next && titles <= kMaxTitleLines; ++titles, next = lines.next()) {
    if (looks_like_data(trimmed(*next))) {
      break;
    }
    if (next->size() <= kMaxRowBytes && adopt_header(std::string(*next), required)) {
      return;
    }
  }
  lines.fail_at(first_number, "no header was found in or below ", first_line, "; ", expected);
}

void TableReader::split_at(char delimiter) {
  delimiter_ = delimiter;
  split_ = splitter(delimiter, cells_);
}

bool TableReader::number_columns(std::string_view line) {
  for (const char delimiter : kDelimiters) {
    split_at(delimiter);
    if (split_(line) && cells_.size() > 1 && std::ranges::all_of(cells_, is_number)) {
      while (names_.size() < cells_.size()) {
        names_.push_back(std::to_string(names_.size() + 1));
      }
      lines_.put_back();
      return true;
    }
  }
  return false;
}

bool TableReader::adopt_header(const std::string& line, const std::vector<ColumnNames>& required) {
  for (const char delimiter : kDelimiters) {
    split_at(delimiter);
    split_(line);
    const bool marked = delimiter == ' ' && !cells_.empty() && cells_.front() == "#";
    names_.clear();
    std::ranges::transform(cells_.begin() + (marked ? 1 : 0), cells_.end(),
                           std::back_inserter(names_), column_name);
    required_.clear();
    bool usual = delimiter != ' ';
    for (const ColumnNames& wanted : required) {
      const auto position = find_column(names_, wanted);
      if (!position) {
        break;
      }
      required_.push_back(*position);
      usual = usual && names_[*position] == wanted.front();
    }
    if (required_.size() == required.size()) {
      header_ = line;
      first_row_number_.reset();
      header_number_ = lines_.line_number();
      // A title may well have these words in it, but no row follows it.
      return look_at_first_row() || usual;
    }
  }
  return false;
}

// False if the next line is no row of this table.
bool TableReader::look_at_first_row() {
  const std::optional<std::string_view> line = lines_.next();
  if (!line) {
    return true;
  }
  lines_.put_back();
  if (line->size() > kMaxRowBytes) {
    return true;
  }
  if (!split_(*line)) {
    return has_digit(*line);
  }
  // NumPy's savetxt writes the header as it was typed, whatever it puts between the cells.
  if (cells_.size() == 1 || delimiter_ == ' ') {
    const char of_header = delimiter_;
    const auto fits = [&](char delimiter) {
      split_at(delimiter);
      return split_(*line) && cells_.size() == names_.size() &&
             std::ranges::all_of(cells_, is_number);
    };
    if (!fits(of_header) && std::ranges::none_of(kDelimiters, fits)) {
      fits(of_header);
    }
  }
  // Between bare commas, one cell too many may be a number's decimals instead.
  if (cells_.size() == names_.size() + 1 && !cells_.back().empty() &&
      (cells_.front() == "0" || cells_.front() == "1") &&
      (delimiter_ != ',' || line->starts_with('"'))) {
    first_row_number_ = cells_.front() == "1" ? 1 : 0;
    cells_.erase(cells_.begin());
  }
  return std::ranges::any_of(required_, [&](std::size_t at) { return has_digit(content(at)); });
}

void TableReader::require_unique(std::size_t column) const {
  if (std::ranges::count(names_, names_[column]) > 1) {
    lines_.fail_at(header_number_, "the header has more than one column named ", names_[column],
                   "; keep one");
  }
}

bool TableReader::next() {
  while (const std::optional<std::string_view> line = lines_.next()) {
    if (line->size() > kMaxRowBytes) {
      lines_.fail("the row is longer than the limit of 1 MB");
    }
    if (*line == header_ || is_comment(*line)) {
      continue;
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
    drop_row_number();
    if (cells_.size() > names_.size()) {
      lines_.fail("the row has ", cells_.size(), " cells, but the header has ", names_.size(),
                  "; name every column, and put quotes around a cell that contains the separator");
    }
    if (++rows_ > kMaxRows) {
      lines_.fail("there are more rows than the limit of ", kMaxRows);
    }
    return true;
  }
  return false;
}

// A note in a row's first cell may begin in the same way, but the other cells follow it.
bool TableReader::is_comment(std::string_view line) const {
  return line.starts_with("# ") &&
         (delimiter_ == ' ' || std::ranges::count(line, delimiter_) + 1 < std::ssize(names_));
}

void TableReader::drop_row_number() {
  if (!first_row_number_) {
    return;
  }
  // The numbers start again in files that were joined.
  const auto number = parse_exactly<std::int64_t>(cells_.front());
  row_number_ = number == first_row_number_ ? *number : row_number_ + 1;
  if (number != row_number_) {
    lines_.fail("the rows have one cell more than the header, and ", excerpt(cells_.front()),
                " is not this row's number; name every column");
  }
  cells_.erase(cells_.begin());
}

std::string_view TableReader::cell(std::size_t column) const {
  if (content(column).empty()) {
    lines_.fail("the row has no ", names_[column], "; fill it in or remove the row");
  }
  return cells_[column];
}

void TableReader::split_quoted(std::string_view first_line) {
  constexpr int kMaxLinesInRow = 200;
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
  return has_header() && std::ranges::all_of(required_, [&](std::size_t at) {
           return content(at).size() >= names_[at].size() && column_name(content(at)) == names_[at];
         });
}

}  // namespace shoal::detail
