#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shoal/privacy/report.h"

// Which of a report's figures is the guarantee, and what it allows an attack.
namespace shoal::reporting {

constexpr double kFalseAlarmRate = 0.01;

struct Guarantee {
  enum class Source {
    run,
    total,
    budget,
    no_total,  // the runs cannot be combined
  };

  Source source;
  double epsilon;          // infinite if nothing holds, or nothing is known
  double planned_epsilon;  // when every plan has ended
  double delta;
  std::string adjacency;
  std::string unit;

  bool unfinished() const { return planned_epsilon > epsilon; }
};

// False for a report without a run, such as an audit of scores.
inline bool describes_run(const Report& report) {
  return !report.sampler.empty();
}

// True if the report has an epsilon that belongs to its plan, so that the plan's curves apply.
bool follows_plan(const Report& report);

Guarantee run_guarantee(const Report& report);
std::optional<Guarantee> total_guarantee(const Report& report);
// Empty unless the ledger has a budget or other runs.
std::optional<Guarantee> dataset_guarantee(const Report& report);
// The one that the first line starts with.
Guarantee leading_guarantee(const Report& report);

enum class When { so_far, by_the_end };

// For each false-alarm rate, an upper bound on any attack's hit rate under one of the report's
// guarantees. It comes from the whole curve where that is known, and else from epsilon and delta.
std::vector<double> hit_rates(const Report& report, const Guarantee& guarantee, When when,
                              const std::vector<double>& false_alarm_rates);

}  // namespace shoal::reporting
