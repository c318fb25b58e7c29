#include "privacy/audit/trace_doubts.h"

#include <algorithm>
#include <cstddef>
#include <span>

#include "privacy/audit/trace_rows.h"

namespace shoal::detail {
namespace {

std::vector<const LogColumn*> spare_columns(const TraceLog& log, const TraceFormat& format) {
  std::vector<const LogColumn*> spare;
  for (const LogColumn& column : log.columns) {
    if (column.name != format.step_column && column.name != format.index_column &&
        column.name != format.epoch_column && column.name != log.rank_column &&
        column.lowest() < column.highest()) {
      spare.push_back(&column);
    }
  }
  return spare;
}

std::vector<TraceFormat> with_other_columns(const TraceLog& log, const TraceFormat& format,
                                            const TraceFormat& given, std::int64_t records) {
  constexpr std::int64_t kMostEpochs = 100'000;
  std::vector<TraceFormat> formats{format};
  if (given.index_column.empty()) {
    for (const LogColumn* column : rival_indices(log, format, records)) {
      if (looks_like_a_sample(log, *column, records)) {
        formats.emplace_back(format).index_column = column->name;
      }
    }
  }
  for (const LogColumn* column : spare_columns(log, format)) {
    if (!column->could_count() || column->names_records) {
      continue;
    }
    if (given.step_column.empty()) {
      formats.emplace_back(format).step_column = column->name;
    }
    if (given.epoch_column.empty() && !format.steps_restart && column->highest() <= kMostEpochs) {
      formats.emplace_back(format).epoch_column = column->name;
    }
  }
  return formats;
}

// The indices' range tells how else they could be meant.
std::vector<TraceFormat> with_other_indices(const TraceLog& log, const TraceFormat& format,
                                            std::int64_t records) {
  const LogColumn& indices = *log.find(format.index_column);
  std::vector<TraceFormat> formats{format};
  if (format.first_index == 0 && indices.lowest() >= 1 && indices.highest() == records) {
    formats.emplace_back(format).first_index = 1;
  }
  if (!format.padding_index && indices.lowest() == -1) {
    formats.emplace_back(format).padding_index = -1;
  }
  const std::int64_t ranks = ranks_in(log);
  const std::int64_t part = (records + ranks - 1) / ranks;
  if (!format.local_indices && ranks > 1 && indices.lies_within(0, part)) {
    TraceFormat& local = formats.emplace_back(format);
    local.local_indices = true;
    local.first_index = indices.highest() == part ? 1 : format.first_index;
  }
  return formats;
}

bool ever_falls(const LogColumn& steps) {
  for (std::size_t line = 1; line < steps.size(); ++line) {
    if (steps[line] < steps[line - 1]) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool counts_lines(const LogColumn& column) {
  if (column.has_lists() || column.size() < 2 || column.lowest() < 0) {
    return false;
  }
  for (std::size_t line = 1; line < column.size(); ++line) {
    if (column[line] - 1 != column[line - 1]) {
      return false;
    }
  }
  return true;
}

bool could_count_lines(const LogColumn& column) {
  const std::int64_t lines = std::ssize(column);
  if (column.has_lists() || !(column.lies_within(0, lines - 1) || column.lies_within(1, lines))) {
    return false;
  }
  std::vector<bool> seen(lines + 1);
  for (std::size_t line = 0; line < column.size(); ++line) {
    seen[column[line]] = true;
  }
  return std::count(seen.begin(), seen.end(), true) == lines;
}

bool looks_like_a_sample(const TraceLog& log, const LogColumn& column, std::int64_t records) {
  return column.problem().empty() && column.highest() >= records / 2 / ranks_in(log);
}

std::vector<const LogColumn*> rival_indices(const TraceLog& log, const TraceFormat& format,
                                            std::int64_t records) {
  const LogColumn& indices = *log.find(format.index_column);
  const LogColumn& steps = *log.find(format.step_column);
  std::vector<const LogColumn*> rivals = spare_columns(log, format);
  // If the indices only count rows, a fitting name is enough, as a fault may put records anywhere.
  const bool any_range = counts_lines(indices) && !indices.lies_within(0, records);
  std::erase_if(rivals, [&](const LogColumn* column) {
    const bool in_range = column->lies_within(-1, records);
    const bool possible =
        column->names_records ? in_range || any_range : in_range && column->problem().empty();
    return !possible || counts_lines(*column) || column->same_numbers(indices) ||
           column->same_numbers(steps);
  });
  return rivals;
}

std::vector<TraceFormat> other_formats(const TraceLog& log, const TraceFormat& format,
                                       const TraceFormat& given, std::int64_t records) {
  std::vector<TraceFormat> formats;
  for (const TraceFormat& columns : with_other_columns(log, format, given, records)) {
    const std::vector<TraceFormat> more = with_other_indices(log, columns, records);
    formats.insert(formats.end(), more.begin(), more.end());
  }
  const LogColumn* const epochs = log.find(format.epoch_column);
  const bool has_epochs = epochs && epochs->could_count();
  for (const TraceFormat& plain : std::vector(formats)) {
    if (!has_epochs && !plain.steps_restart && plain.epoch_column == format.epoch_column &&
        ever_falls(*log.find(plain.step_column))) {
      formats.emplace_back(plain).steps_restart = true;
    }
  }
  for (const TraceFormat& counted : std::vector(formats)) {
    if (!counted.step_labels) {
      formats.emplace_back(counted).step_labels = true;
    }
  }
  formats.erase(formats.begin());
  return formats;
}

std::string how_to_choose(const TraceFormat& other, const TraceFormat& format) {
  std::string meanings;
  std::string flags;
  std::string keywords;
  const auto add = [&](const std::string& meaning, std::string option, const std::string& value) {
    const bool first = meanings.empty();
    meanings += text(first ? "" : ", and ", meaning);
    keywords += text(first ? "" : ", ", option, '=', value.empty() ? "True" : value);
    std::ranges::replace(option, '_', '-');
    flags += text(first ? "--" : " --", option, value.empty() ? "" : " ", value);
  };
  const auto add_column = [&](std::string TraceFormat::* role, const char* option,
                              const char* content) {
    if (other.*role != format.*role) {
      add(text("the ", content, " are in the column ", excerpt(other.*role),
               (format.*role).empty() ? "" : " and not in " + excerpt(format.*role)),
          option, excerpt(other.*role));
    }
  };
  add_column(&TraceFormat::index_column, "index_column", "records");
  add_column(&TraceFormat::step_column, "step_column", "steps");
  add_column(&TraceFormat::epoch_column, "epoch_column", "epochs");
  if (other.first_index != format.first_index) {
    add("the indices are 1-based, as they look", "first_index", "1");
  }
  if (other.padding_index != format.padding_index) {
    add("the index -1 only pads the batches", "padding_index", "-1");
  }
  if (other.local_indices != format.local_indices) {
    add("each rank counts within its own part of the dataset", "local_indices", "");
  }
  if (other.steps_restart != format.steps_restart) {
    add("the steps restart in each epoch, so that rows with one number are several steps",
        "steps_restart", "");
  }
  if (other.step_labels != format.step_labels) {
    add("the numbers that the steps skip stand for no steps, so that the log is complete",
        "step_labels", "");
  }
  return text("if ", meanings, ", give ", flags, " (", keywords, " in Python and TraceFormat)");
}

}  // namespace shoal::detail
