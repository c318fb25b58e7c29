#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "privacy/audit/numbers.h"
#include "privacy/audit/readers.h"
#include "privacy/audit/table_reader.h"

namespace shoal::detail {
namespace {

constexpr std::string_view kExpectedTrace =
    "a trace is CSV with the columns step, index and optionally rank and epoch, or JSON Lines with "
    "those keys. If yours have other names, give --step-column and --index-column (step_column and "
    "index_column in C++ and Python)";

// Runs `read`, whose errors only spoil a column that is not needed.
void read_into(LogColumn& column, const auto& read) {
  if (!column.problem().empty()) {
    return;
  }
  try {
    read();
  } catch (const FileError& error) {
    if (column.needed) {
      throw;
    }
    column.spoil(error.what());
  }
}

// Without a header, the columns have only numbers.
std::string label_of(const LogColumn& column) {
  return (parse_exactly<int>(column.name) ? "column " : "") + column.name;
}

void add_number(LogColumn& column, const LineReader& lines, std::int64_t value) {
  if (column.counts && (value < 0 || value > kMaxLoggedStep)) {
    lines.fail(label_of(column), " must be between 0 and the limit of ", kMaxLoggedStep, ", got ",
               value);
  }
  if (std::ssize(column) == kMaxRows) {
    lines.fail("there are more indices than the limit of ", kMaxRows);
  }
  column.add(value);
}

void add_digits(LogColumn& column, const LineReader& lines, std::string_view digits) {
  std::optional<std::int64_t> number = parse_exactly<std::int64_t>(digits);
  if (!number) {
    number = parse_whole_real(digits);
  }
  if (digits == "...") {
    lines.fail(label_of(column),
               " has a list that was shortened for printing; log its tolist() instead");
  }
  if (!number) {
    lines.fail(label_of(column), ' ', excerpt(digits),
               may_group_thousands(digits) ? " is ambiguous" : " is not a whole number below 2^63",
               "; write it in plain digits, without thousands separators",
               column.counts || parse_real(digits) ? "" : ", and put brackets around a list");
  }
  add_number(column, lines, *number);
}

// Without brackets, "1 234" and "12,0" are lists only where the column's name says so.
void add_cell(LogColumn& column, const LineReader& lines, std::string_view cell) {
  if (const auto plain = parse_exactly<std::int64_t>(cell)) {
    add_number(column, lines, *plain);
    return;
  }
  if (!column.names_lists && cell.find_first_of("[({") == cell.npos) {
    add_digits(column, lines, cell);
    return;
  }
  const auto items = list_items(cell);
  if (!items || (column.counts && items->size() != 1)) {
    lines.fail(label_of(column), ' ', excerpt(cell),
               items ? " must be one number" : " is cut short; put quotes around a list");
  }
  for (const std::string_view item : *items) {
    add_digits(column, lines, item);
  }
}

void end_line(TraceLog& log) {
  std::ranges::for_each(log.columns, &LogColumn::end_line);
  ++log.lines;
}

TraceLog open_log(const LineReader& lines, const std::vector<std::string>& header,
                  const TraceFormat& format) {
  TraceLog log = empty_log(header, format);
  log.file = lines.name();
  const auto require_found = [&](const std::string& found, const std::string& name) {
    if (found.empty()) {
      lines.fail("the line has no ", excerpt(name), "; ", kExpectedTrace);
    }
  };
  require_found(log.format.step_column, step_names(format).front());
  require_found(log.format.index_column, index_names(format).front());
  if (!format.epoch_column.empty()) {
    require_found(log.format.epoch_column, format.epoch_column);
  }
  return log;
}

// Two or three columns without a header are taken in the documented order.
TraceLog open_numbered_log(const LineReader& lines, const std::vector<std::string>& numbers,
                           TraceFormat format) {
  const bool in_order = format.step_column.empty() && format.index_column.empty();
  if (in_order && numbers.size() > 3) {
    lines.fail("no header was found; ", kExpectedTrace, ", as numbers from 1");
  }
  if (in_order) {
    format.step_column = numbers.front();
    format.index_column = numbers.back();
  }
  TraceLog log = open_log(lines, numbers, format);
  log.has_header = false;
  if (numbers.size() == 3 && log.format.epoch_column.empty()) {
    log.rank_column = log.columns.back().name;
  }
  return log;
}

TraceLog read_csv(LineReader& lines, const TraceFormat& format) {
  TableReader table(lines, {step_names(format), index_names(format)}, kExpectedTrace,
                    TableReader::Header::optional);
  TraceLog log = table.has_header() ? open_log(lines, table.names(), format)
                                    : open_numbered_log(lines, table.names(), format);
  for (const LogColumn& column : log.columns) {
    if (column.needed) {
      table.require_unique(column.position);
    }
  }
  while (table.next()) {
    for (LogColumn& column : log.columns) {
      read_into(column, [&] {
        add_cell(column, lines,
                 column.names_lists ? table.content(column.position) : table.cell(column.position));
      });
    }
    end_line(log);
  }
  return log;
}

// Takes the parser's events for one line, and so builds no document however long the line is.
class JsonLine final : public nlohmann::json_sax<nlohmann::json> {
 public:
  JsonLine(const LineReader& lines, TraceLog& log) : lines_(lines), log_(log) {}

  // Adds the line to the log, and returns its keys.
  std::vector<std::string> read(std::string_view line) && {
    nlohmann::json::sax_parse(line, this);
    for (LogColumn& column : log_.columns) {
      read_into(column, [&] {
        if (column.name == log_.rank_column && column.size() == log_.lines) {
          column.add(0);
        } else if (std::ranges::count(keys_, column.name) == 0) {
          lines_.fail("the line has no ", excerpt(column.name), "; each needs step and indices");
        }
      });
    }
    end_line(log_);
    return std::move(keys_);
  }

  bool key(string_t& spelled) override {
    if (depth_ != 1) {
      return true;
    }
    const std::string& name = keys_.emplace_back(column_name(spelled));
    const auto found = std::ranges::find(log_.columns, name, &LogColumn::name);
    column_ = found == log_.columns.end() ? nullptr : &*found;
    return take([&] {
      if (std::ranges::count(keys_, name) > 1) {
        lines_.fail("the line has ", excerpt(name), " twice");
      }
    });
  }

  bool number_integer(number_integer_t value) override {
    return take([&] { add_number(*column_, lines_, value); });
  }
  bool number_unsigned(number_unsigned_t value) override {
    return value <= INT64_MAX ? number_integer(static_cast<std::int64_t>(value))
                              : spelled(std::to_string(value));
  }
  bool number_float(number_float_t /*value*/, const string_t& digits) override {
    // In JSON, a point never groups thousands.
    return spelled(may_group_thousands(digits) ? digits + '0' : digits);
  }
  bool string(string_t& cell) override {
    return depth_ == 1 ? take([&] { add_cell(*column_, lines_, trimmed(cell)); })
                       : spelled(trimmed(cell));
  }

  bool null() override { return (column_ && column_->name == log_.rank_column) || other("null"); }
  bool boolean(bool /*value*/) override { return other("true or false"); }
  bool binary(binary_t& /*value*/) override { return other("binary data"); }
  bool start_object(std::size_t /*size*/) override { return ++depth_ == 1 || other("an object"); }
  bool start_array(std::size_t /*size*/) override {
    return (++depth_ == 2 && column_ && !column_->counts) || other("a list");
  }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    lines_.fail("the JSON is broken or cut short at character ", position,
                "; each line must be one whole object, without NaN or Infinity");
  }

 private:
  template <typename Read>
  bool take(const Read& read) {
    if (column_) {
      read_into(*column_, read);
    }
    return true;
  }
  bool spelled(std::string_view digits) {
    return take([&] { add_digits(*column_, lines_, digits); });
  }
  bool other(std::string_view found) {
    return take([&] {
      lines_.fail(excerpt(column_->name), " has ", found, " where a whole number belongs");
    });
  }

  const LineReader& lines_;
  TraceLog& log_;
  std::int64_t depth_ = 0;
  std::vector<std::string> keys_;
  // Null under a key that is passed over.
  LogColumn* column_ = nullptr;
};

TraceLog read_json_lines(LineReader& lines, std::string_view first_line,
                         const TraceFormat& format) {
  TraceLog log;
  std::vector<std::string> keys = JsonLine(lines, log).read(first_line);
  if (!find_column(keys, rank_names())) {
    keys.emplace_back("rank");  // Any line may have one.
  }
  log = open_log(lines, keys, format);
  while (const std::optional<std::string_view> line = lines.next()) {
    JsonLine(lines, log).read(*line);
  }
  return log;
}

void refuse_json_array(const LineReader& lines, std::string_view first_line) {
  const std::string_view rest = trimmed(first_line.substr(1));
  if (first_line.starts_with('[') && (rest.empty() || rest.find_first_of("[{") == 0)) {
    lines.fail(
        "this is one JSON array, and a trace has one object on each line; in pandas, save "
        "it with to_json(orient=\"records\", lines=True)");
  }
}

}  // namespace

TraceLog read_trace(LineReader& lines, const TraceFormat& format) {
  const std::optional<std::string_view> first_line = lines.next();
  if (first_line) {
    refuse_json_array(lines, trimmed(*first_line));
    lines.put_back();
  }
  TraceLog log = first_line && trimmed(*first_line).starts_with('{')
                     ? read_json_lines(lines, *first_line, format)
                     : read_csv(lines, format);
  if (log.lines == 0) {
    throw FileError(text(lines.name(), " has a header and no rows"));
  }
  return log;
}

}  // namespace shoal::detail
