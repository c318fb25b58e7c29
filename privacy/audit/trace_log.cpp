#include "privacy/audit/trace_log.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

namespace shoal::detail {
namespace {

// Bounds the memory that a wide table takes.
constexpr std::size_t kMaxLogColumns = 12;

ColumnNames given_or(const std::string& given, ColumnNames usual) {
  return given.empty() ? std::move(usual) : ColumnNames{column_name(given)};
}

ColumnNames with_owners(ColumnNames names) {
  const ColumnNames bare = names;
  for (const char* owner : {"sample_", "record_", "example_", "data_", "dataset_", "global_"}) {
    for (const std::string& name : bare) {
      names.push_back(owner + name);
    }
  }
  return names;
}

ColumnNames list_names() {
  ColumnNames names = with_owners({"indices", "indexes", "idxs", "ids"});
  names.insert(names.end(), {"batch_indices", "records"});
  return names;
}

// What pandas, R and polars call the numbers of a table's rows.
bool names_row_numbers(std::string_view name) {
  return name.empty() || name.starts_with("unnamed") || name.starts_with("level_") ||
         name.starts_with("...") || name == "row_nr";
}

}  // namespace

void LogColumn::add(std::int64_t value) {
  if (const auto high = static_cast<std::int32_t>(value >> 32); high != 0 || !high_.empty()) {
    high_.resize(low_.size());
    high_.push_back(high);
  }
  low_.push_back(static_cast<std::uint32_t>(value));
  lowest_ = std::min(lowest_, value);
  highest_ = std::max(highest_, value);
}

void LogColumn::end_line() {
  if (!problem_.empty() || (++lines_ == size() && starts_.empty())) {
    return;
  }
  if (starts_.empty()) {
    starts_.resize(lines_);
    std::iota(starts_.begin(), starts_.end(), 0U);
  }
  starts_.push_back(static_cast<std::uint32_t>(size()));
}

void LogColumn::spoil(std::string problem) {
  problem_ = std::move(problem);
  low_ = std::vector<std::uint32_t>();
  high_ = std::vector<std::int32_t>();
  starts_ = std::vector<std::uint32_t>();
}

const LogColumn* TraceLog::find(std::string_view name) const {
  const auto found = std::ranges::find(columns, name, &LogColumn::name);
  return found == columns.end() ? nullptr : &*found;
}

ColumnNames step_names(const TraceFormat& format) {
  return given_or(format.step_column, {"step", "global_step", "optimizer_step", "update", "steps",
                                       "step_id", "step_idx", "iteration", "iter", "batch",
                                       "batch_idx", "batch_index", "batch_id"});
}

ColumnNames index_names(const TraceFormat& format) {
  ColumnNames names = with_owners({"index", "idx"});
  for (const ColumnNames& more : {list_names(), with_owners({"id"})}) {
    names.insert(names.end(), more.begin(), more.end());
  }
  // A plain "id" is the likeliest to be something else.
  std::erase(names, "id");
  names.insert(names.end(), {"record", "sample", "example", "id"});
  return given_or(format.index_column, std::move(names));
}

ColumnNames rank_names() {
  return {"rank", "global_rank", "replica", "process", "worker", "gpu", "device", "local_rank"};
}

TraceLog empty_log(const std::vector<std::string>& header, const TraceFormat& format) {
  TraceLog log{.format = format};
  const auto keep = [&](std::optional<std::size_t> position, bool needed, bool counts) {
    if (!position || log.find(header[*position]) || log.columns.size() == kMaxLogColumns) {
      return std::string();
    }
    const std::span name(&header[*position], 1);
    LogColumn& column = log.columns.emplace_back();
    column.name = name.front();
    column.position = *position;
    column.needed = needed;
    column.counts = counts;
    column.names_records = find_column(name, index_names({})).has_value();
    column.names_lists = find_column(name, list_names()).has_value();
    return column.name;
  };
  ColumnNames indices = index_names(format);
  if (format.index_column.empty()) {
    indices.insert(indices.begin(), "indices");  // Beside it, "index" is a line's own number.
  }
  log.format.step_column = keep(find_column(header, step_names(format)), true, true);
  log.format.index_column = keep(find_column(header, indices), true, false);
  const ColumnNames epochs = given_or(
      format.epoch_column, {"epoch", "epochs", "ep", "epoch_id", "epoch_idx", "epoch_number"});
  log.format.epoch_column = keep(find_column(header, epochs), !format.epoch_column.empty(), true);
  const auto rank = find_column(header, rank_names());
  log.rank_column = keep(rank, rank && header[*rank] == "rank", true);

  for (const ColumnNames& names : {index_names({}), step_names({})}) {
    for (const std::string& name : names) {
      keep(find_column(header, {name}), false, false);
    }
  }
  for (std::size_t position = 0; position < header.size(); ++position) {
    if (!names_row_numbers(header[position])) {
      keep(position, false, false);
    }
  }
  return log;
}

}  // namespace shoal::detail
