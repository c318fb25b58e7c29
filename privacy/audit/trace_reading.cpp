#include "privacy/audit/trace_reading.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "privacy/audit/trace_cycle.h"
#include "privacy/audit/trace_doubts.h"

namespace shoal::detail {
namespace {

// Holds one log against one claim, in one format after another.
class Readings {
 public:
  Readings(const TraceLog& log, const TraceClaim& claim)
      : log_(log), sampling_(claim.sampling), period_(claim.period), claimed_steps_(claim.steps) {}

  // A log without a step 0 counts from 1, or began with an empty batch. The likelier origin is
  // taken, unless only the other one fits the claim.
  TraceReading of(Trace trace) const {
    const double empty = chance_of_empty_step(sampling_);
    const bool in_doubt = trace.first_step > 0 && !trace.renumbered;
    const bool from_one = in_doubt && (empty < 0.05 || claimed_steps_ == trace.last_step);
    TraceReading reading = from(from_one ? 1 : 0, trace);
    if (!reading.fits() && in_doubt && empty > 1e-9) {
      if (TraceReading other = from(from_one ? 0 : 1, trace); other.fits()) {
        reading = std::move(other);
      }
    }
    reading.trace = std::move(trace);
    return reading;
  }

  TraceReading in(const TraceFormat& format) const { return of(rows_of(log_, format, sampling_)); }

  bool fit_in(const TraceFormat& format) const {
    try {
      Trace trace = rows_of(log_, format, sampling_);
      return has_likely_sizes(trace) && of(std::move(trace)).fits();
    } catch (const FileError&) {
      return false;
    }
  }

 private:
  TraceReading from(std::int32_t origin, Trace& trace) const {
    const std::int64_t logged = trace.last_step + 1 - origin;
    const std::int64_t claimed = claimed_steps_.value_or(logged);
    TraceReading reading{.summary =
                             summarize(trace.rows, sampling_, origin, std::max(logged, claimed))};
    reading.findings = period_ ? check_cyclic_trace(reading.summary, trace.rows, *period_)
                               : check_trace(reading.summary);
    // A log cannot show empty steps at its end, so it may fall short by chance.
    if (logged > claimed ||
        std::pow(chance_of_empty_step(sampling_), claimed - logged) < kTestLevel) {
      reading.findings.add("steps", "the log has ", logged, " steps, and the claim ", claimed);
    }
    return reading;
  }

  // Spares a long log the sorting, in formats that cannot be right.
  bool has_likely_sizes(const Trace& trace) const {
    const std::int64_t mean = std::ssize(trace.rows) / (trace.last_step + 1);
    return trace.rows.size() < 100'000 || mean <= 2 * batch_size(sampling_);
  }

  const TraceLog& log_;
  Sampling sampling_;
  std::optional<std::int64_t> period_;
  std::optional<std::int64_t> claimed_steps_;
};

// Labels start late, or skip at least every other number. A few gaps are steps that are missing.
bool steps_look_like_labels(const TraceReading& reading) {
  const std::int64_t span = reading.trace.last_step + 1 - reading.trace.first_step;
  return reading.trace.first_step > 1 || 2 * std::ssize(reading.summary.batches) <= span + 1;
}

// Padding brings all batches to one size. A stray -1 is an index out of range.
bool batches_look_padded(const TraceReading& reading) {
  const auto& batches = reading.summary.batches;
  return 4 * reading.summary.out_of_range.count >= std::ssize(batches);
}

[[noreturn]] void fail_as_ambiguous(const TraceLog& log, const std::string& doubt) {
  throw FileError(text(log.file, " is ambiguous: ", doubt,
                       ". To audit it as it stands, give --as-written (as_written=True)"));
}

TraceFormat with_index(TraceFormat format, const LogColumn& column) {
  format.index_column = column.name;
  return format;
}

double exposure_in(const TraceReading& reading) {
  return largest_exposure(reading.trace.rows, [](std::int32_t /*step*/) { return 1.0; });
}

// A table's own numbers of rows are often called "index". They could pass for one shuffled epoch,
// or show fewer repeats than the records have, so that a wrong choice would lower epsilon.
void weigh_rival_indices(const TraceLog& log, const TraceFormat& format, const Readings& readings,
                         TraceReading& reading) {
  const std::int64_t records = dataset_size(reading.summary.sampling);
  const bool numbers_rows = could_count_lines(*log.find(format.index_column));
  const bool outside = reading.summary.out_of_range.count > 0;
  for (const LogColumn* rival : rival_indices(log, format, records)) {
    if (!rival->names_records && !numbers_rows && !outside) {
      continue;
    }
    const TraceFormat other = with_index(format, *rival);
    bool in_doubt = false;
    if (numbers_rows && rival->names_records) {
      in_doubt = !reading.fits() || !readings.fit_in(other);
    } else if (!reading.fits() && looks_like_a_sample(log, *rival, records)) {
      in_doubt = exposure_in(readings.in(other)) > exposure_in(reading);
    }
    const std::string doubt = "two columns could hold the records; " + how_to_choose(other, format);
    if (in_doubt) {
      fail_as_ambiguous(log, doubt);
    }
    reading.warnings.push_back(doubt + ".");
  }
}

// Columns that were mixed up do not give batches of the claimed size, of distinct records.
void weigh_guessed_columns(const TraceLog& log, const TraceFormat& format, TraceReading& reading) {
  const std::string guess =
      text("the steps were read from column 1 and the records from column ", format.index_column);
  const bool plausible =
      reading.summary.out_of_range.count == 0 && reading.summary.repeated_in_step.count == 0 &&
      std::ranges::count(reading.findings.list(), "batch_size", &Finding::kind) == 0 &&
      !could_count_lines(*log.find(format.index_column));
  if (!reading.fits() && !plausible && !format.as_written) {
    fail_as_ambiguous(log, "it has no header, so " + guess +
                               ", and they contradict the claim. Add a header, or give the right "
                               "numbers as --step-column and --index-column");
  }
  reading.warnings.push_back("the log has no header, so " + guess + ".");
}

void weigh_other_formats(const TraceLog& log, const TraceFormat& format, const TraceFormat& given,
                         const Readings& readings, TraceReading& reading) {
  const bool has_gaps = std::ssize(reading.summary.batches) < reading.summary.steps;
  for (const TraceFormat& other :
       other_formats(log, format, given, dataset_size(reading.summary.sampling))) {
    const bool relabels = other.step_labels != format.step_labels;
    if ((relabels && !has_gaps) || !readings.fit_in(other)) {
      continue;
    }
    const std::string doubt =
        "it contradicts the claim, but would fit it if read in another way: " +
        how_to_choose(other, format);
    if ((!relabels || steps_look_like_labels(reading)) &&
        (other.padding_index == format.padding_index || batches_look_padded(reading))) {
      fail_as_ambiguous(log, doubt);
    }
    reading.warnings.push_back("the log may have been misread; " + doubt + ".");
    return;
  }
}

}  // namespace

TraceReading settled_reading(const TraceLog& log, const TraceFormat& given,
                             const TraceClaim& claim) {
  const Readings readings(log, claim);
  const std::int64_t records = dataset_size(claim.sampling);
  TraceFormat format = log.format;
  std::vector<std::string> warnings;
  const bool choose_index = given.index_column.empty() && !given.as_written;
  if (choose_index && counts_lines(*log.find(format.index_column))) {
    const auto rivals = rival_indices(log, format, records);
    if (!rivals.empty() && rivals.front()->names_records) {
      format = with_index(format, *rivals.front());
      warnings.push_back(text("the column ", excerpt(log.format.index_column),
                              " only counts the rows, so the records were read from ",
                              excerpt(format.index_column), "."));
    }
  }

  TraceReading reading = readings.in(format);
  reading.warnings = std::move(warnings);
  if (!reading.fits() && !given.as_written) {
    weigh_other_formats(log, format, given, readings, reading);
  }
  if (choose_index) {
    weigh_rival_indices(log, format, readings, reading);
  }
  if (!log.has_header && given.index_column.empty()) {
    weigh_guessed_columns(log, format, reading);
  }
  if (!reading.fits() && reading.trace.renumbered) {
    reading.warnings.emplace_back("the findings count the steps from 0, through all epochs.");
  }
  if (!reading.fits() && format.first_index == 0 && log.find(format.index_column)->lowest() >= 1 &&
      log.find(format.index_column)->highest() == records) {
    reading.warnings.emplace_back(
        "the indices look 1-based. If they are, give --first-index 1 (first_index=1).");
  }
  return reading;
}

}  // namespace shoal::detail
