#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>

#include "privacy/audit/numbers.h"
#include "privacy/audit/readers.h"
#include "privacy/audit/table_reader.h"

namespace shoal::detail {
namespace {

bool read_included(const TableReader& table, std::size_t column) {
  constexpr std::array<std::string_view, 5> kYes{"true", "yes", "in", "t", "y"};
  constexpr std::array<std::string_view, 5> kNo{"false", "no", "out", "f", "n"};
  const std::string_view cell = table.cell(column);
  if (cell == "0" || cell == "1") {
    return cell == "1";
  }
  const std::optional<double> number = parse_real(cell);
  if (number == 0 || number == 1) {
    return number == 1;
  }
  const std::string word = lower_case(cell);
  if (std::ranges::count(kYes, word) + std::ranges::count(kNo, word) == 0) {
    table.fail(column, "must be 1 or 0, or true or false");
  }
  return std::ranges::count(kYes, word) > 0;
}

// Watches that the scores' points or commas can only be decimal ones.
class DecimalMarks {
 public:
  void see(const TableReader& table, std::size_t column, const LineReader& lines) {
    const std::string_view cell = table.cell(column);
    const std::size_t position = cell.find_first_of(".,");
    if (position == cell.npos) {
      any_unmarked_ = true;
      return;
    }
    if (first_line_ == 0) {
      mark_ = cell[position];
      first_line_ = lines.line_number();
      first_cell_ = cell;
    }
    if (cell[position] != mark_) {
      table.fail(column, "has another decimal mark than ", excerpt(first_cell_), " on line ",
                 first_line_, "; use one kind, and no thousands separators");
    }
    proven_ = proven_ || !may_group_thousands(cell);
  }

  // Only the ranking matters, so the two readings differ only if some scores have no mark.
  void finish(const TableReader& table, const LineReader& lines) const {
    const bool usual_point = mark_ == '.' && table.delimiter() != ';';
    if (first_line_ != 0 && any_unmarked_ && !proven_ && !usual_point) {
      lines.fail_at(
          first_line_, "score ", excerpt(first_cell_),
          " is ambiguous; write scores without thousands separators, or with four decimals");
    }
  }

 private:
  char mark_ = '.';
  std::int64_t first_line_ = 0;
  std::string first_cell_;
  bool proven_ = false;
  bool any_unmarked_ = false;
};

}  // namespace

std::vector<CanaryScore> read_scores(LineReader& lines) {
  TableReader table(lines, {{"included"}, {"score"}},
                    "canary results need a header with the columns included and score");
  const std::size_t coins = table.required()[0];
  const std::size_t scores = table.required()[1];
  table.require_unique(coins);
  table.require_unique(scores);
  std::vector<CanaryScore> canaries;
  DecimalMarks marks;
  while (table.next()) {
    const std::optional<double> score = parse_real(table.cell(scores));
    if (!score) {
      table.fail(scores, "must be a finite number, without thousands separators");
    }
    marks.see(table, scores, lines);
    canaries.push_back({read_included(table, coins), *score});
  }
  marks.finish(table, lines);
  if (canaries.empty()) {
    throw FileError(text(lines.name(), " has a header and no rows"));
  }
  return canaries;
}

}  // namespace shoal::detail
