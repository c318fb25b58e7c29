#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "privacy/audit/table_reader.h"
#include "shoal/privacy/audit.h"

// The numbers in a trace's file, before it is decided what they mean.
namespace shoal::detail {

inline constexpr std::int32_t kMaxLoggedStep = 2'000'000'000;

// A column, or a key of JSON Lines. Each line gives it a list of whole numbers, usually of one.
class LogColumn {
 public:
  std::string name;
  // In the header.
  std::size_t position = 0;
  // A bad cell is an error at once. In other columns, it is one only if they come to be used.
  bool needed = false;
  // It must have one number in each line, between 0 and kMaxLoggedStep.
  bool counts = false;
  // Its name says that it holds records, or lists of them.
  bool names_records = false;
  bool names_lists = false;

  void add(std::int64_t value);
  void end_line();
  // Forgets the numbers, but not their range.
  void spoil(std::string problem);

  // Why the column cannot be used; else empty.
  const std::string& problem() const { return problem_; }
  std::size_t size() const { return low_.size(); }
  std::int64_t operator[](std::size_t i) const {
    return high_.empty() ? low_[i] : static_cast<std::int64_t>(high_[i]) << 32 | low_[i];
  }
  // Where the line's numbers begin, which is where those of the line before end.
  std::size_t start_of(std::size_t line) const { return starts_.empty() ? line : starts_[line]; }
  bool has_lists() const { return !starts_.empty(); }
  std::int64_t lowest() const { return lowest_; }
  std::int64_t highest() const { return highest_; }
  // False without any number.
  bool lies_within(std::int64_t low, std::int64_t high) const {
    return low <= lowest_ && lowest_ <= highest_ && highest_ <= high;
  }
  // Whether it could hold steps or epochs.
  bool could_count() const {
    return problem_.empty() && !has_lists() && lies_within(0, kMaxLoggedStep);
  }
  bool same_numbers(const LogColumn& other) const {
    return low_ == other.low_ && high_ == other.high_ && starts_ == other.starts_;
  }

 private:
  // Most columns take four bytes a line: high_ and starts_ stay empty until they say something.
  std::vector<std::uint32_t> low_;
  std::vector<std::int32_t> high_;
  std::vector<std::uint32_t> starts_;
  std::size_t lines_ = 0;
  std::int64_t lowest_ = INT64_MAX;
  std::int64_t highest_ = INT64_MIN;
  std::string problem_;
};

struct TraceLog {
  std::string file;
  bool has_header = true;
  std::size_t lines = 0;
  // The caller's, with the names of the columns that were found.
  TraceFormat format;
  std::string rank_column;
  // Those that are named above come first, and then the likelier ones.
  std::vector<LogColumn> columns;

  // Null if there is none.
  const LogColumn* find(std::string_view name) const;
};

// What a header may call the steps, the indices and the ranks.
ColumnNames step_names(const TraceFormat& format);
ColumnNames index_names(const TraceFormat& format);
ColumnNames rank_names();

// A log without lines, of those columns that could matter. `step_column` or `index_column` is
// empty if the header has none.
TraceLog empty_log(const std::vector<std::string>& header, const TraceFormat& format);

}  // namespace shoal::detail
