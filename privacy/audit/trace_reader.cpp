#include <algorithm>
#include <array>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "privacy/audit/numbers.h"
#include "privacy/audit/readers.h"
#include "privacy/audit/table_reader.h"

namespace shoal::detail {
namespace {

constexpr std::size_t kStep = 0;
constexpr std::size_t kRank = 1;
constexpr std::size_t kIndex = 2;

std::int64_t whole_number(const LineReader& lines, std::string_view name, std::string_view cell) {
  if (const std::optional<std::int64_t> plain = parse_exactly<std::int64_t>(cell)) {
    return *plain;
  }
  const std::optional<std::int64_t> number = parse_whole_real(cell);
  if (!number) {
    lines.fail(name, ' ', excerpt(cell),
               may_group_thousands(cell) ? " is ambiguous" : " is not a whole number below 2^63",
               "; write it in plain digits, without thousands separators");
  }
  return *number;
}

std::int32_t counter(const LineReader& lines, std::string_view name, std::int64_t value) {
  if (value < 0 || value > Trace::kMaxStep) {
    lines.fail(name, " must be between 0 and the limit of ", Trace::kMaxStep, ", got ", value);
  }
  return static_cast<std::int32_t>(value);
}

// A row of the step and rank, which the trace now knows of.
TraceRow open_row(Trace& trace, const LineReader& lines, std::int64_t step, std::int64_t rank) {
  const TraceRow row{counter(lines, "step", step), counter(lines, "rank", rank)};
  trace.first_step = std::min(trace.first_step, row.step);
  trace.last_step = std::max(trace.last_step, row.step);
  return row;
}

Trace read_csv(LineReader& lines) {
  TableReader table(lines, {{"step"}, {"rank", false}, {"index"}},
                    "a trace is CSV with the columns step, index and optionally rank, or JSON "
                    "Lines with step, indices and optionally rank");
  Trace trace;
  while (table.next()) {
    const std::int64_t step = whole_number(lines, "step", table.cell(kStep));
    const std::int64_t rank = table.has(kRank) ? whole_number(lines, "rank", table.cell(kRank)) : 0;
    TraceRow row = open_row(trace, lines, step, rank);
    row.index = whole_number(lines, "index", table.cell(kIndex));
    trace.rows.push_back(row);
  }
  return trace;
}

// Takes the parser's events for one line, and so builds no document however long the line is.
class JsonLine final : public nlohmann::json_sax<nlohmann::json> {
 public:
  JsonLine(const LineReader& lines, Trace& trace)
      : lines_(lines), trace_(trace), first_row_(trace.rows.size()) {}

  void finish() {
    for (const std::size_t field : {kStep, kIndex}) {
      if (!seen_[field]) {
        lines_.fail("the line has no \"", kNames[field], "\"; each needs step and indices");
      }
    }
    const TraceRow row = open_row(trace_, lines_, counters_[kStep], counters_[kRank]);
    for (std::size_t i = first_row_; i < trace_.rows.size(); ++i) {
      trace_.rows[i] = {row.step, row.rank, trace_.rows[i].index};
    }
  }

  bool key(string_t& name) override {
    if (depth_ == 1) {
      field_ = std::ranges::find(kNames, lower_case(trimmed(name))) - kNames.begin();
      if (wanted() && std::exchange(seen_[field_], true)) {
        lines_.fail("the line has \"", kNames[field_], "\" twice");
      }
    }
    return true;
  }

  bool number_integer(number_integer_t value) override {
    if (field_ == kIndex) {
      if (std::ssize(trace_.rows) == kMaxRows) {
        lines_.fail("there are more indices than the limit of ", kMaxRows);
      }
      trace_.rows.push_back({.index = value});
    } else if (wanted()) {
      counters_[field_] = value;
    }
    return true;
  }
  bool number_unsigned(number_unsigned_t value) override {
    return value <= INT64_MAX ? number_integer(static_cast<std::int64_t>(value))
                              : spelled(std::to_string(value));
  }
  bool number_float(number_float_t /*value*/, const string_t& digits) override {
    // In JSON, a point never groups thousands.
    return spelled(may_group_thousands(digits) ? digits + '0' : digits);
  }
  bool string(string_t& digits) override { return spelled(trimmed(digits)); }

  bool null() override { return field_ == kRank || other("null"); }
  bool boolean(bool /*value*/) override { return other("true or false"); }
  bool binary(binary_t& /*value*/) override { return other("binary data"); }
  bool start_object(std::size_t /*size*/) override { return ++depth_ == 1 || other("an object"); }
  bool start_array(std::size_t /*size*/) override {
    return (++depth_ == 2 && field_ == kIndex) || other("a list");
  }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    lines_.fail("the JSON is broken or cut short at character ", position,
                "; each line must be one whole object");
  }

 private:
  static constexpr std::array<std::string_view, 3> kNames{"step", "rank", "indices"};

  bool wanted() const { return field_ < kNames.size(); }
  bool spelled(std::string_view digits) {
    return !wanted() || number_integer(whole_number(lines_, kNames[field_], digits));
  }
  bool other(std::string_view found) const {
    if (wanted()) {
      lines_.fail('"', kNames[field_], "\" has ", found, " where a whole number belongs");
    }
    return true;
  }

  const LineReader& lines_;
  Trace& trace_;
  std::size_t first_row_;
  std::int64_t depth_ = 0;
  std::size_t field_ = kNames.size();
  std::array<bool, 3> seen_{};
  std::array<std::int64_t, 2> counters_{};
};

Trace read_json_lines(LineReader& lines) {
  Trace trace;
  while (const std::optional<std::string_view> line = lines.next()) {
    JsonLine parsed(lines, trace);
    nlohmann::json::sax_parse(*line, &parsed);
    parsed.finish();
  }
  return trace;
}

}  // namespace

Trace read_trace(LineReader& lines) {
  const std::optional<std::string_view> first_line = lines.next();
  const bool is_json = first_line && trimmed(*first_line).starts_with('{');
  if (first_line) {
    lines.put_back();
  }
  Trace trace = is_json ? read_json_lines(lines) : read_csv(lines);
  if (trace.last_step < 0) {
    throw FileError(text(lines.name(), " has a header and no rows"));
  }
  return trace;
}

}  // namespace shoal::detail
