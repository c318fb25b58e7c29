#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "privacy/ledger/contents.h"

// The runs of a ledger together.
namespace shoal::ledger {

// The first steps of a plan.
struct Stretch {
  Plan plan;
  std::int64_t steps;
};

// The plans' own if they agree. Otherwise the budget's, or the strictest of theirs that all
// support.
Adjacency common_adjacency(const std::vector<Stretch>& stretches,
                           const std::optional<BudgetTerms>& budget);
PrivacyCurve curve_of(const std::vector<Stretch>& stretches, Adjacency adjacency);

// Whether the run that a report is about is known to have a writer. Any other that has no step
// may never take one, so its plan does not count.
enum class Subject { recorded, live };

// Adds the budget, the list of runs, the totals and their caveats to a report whose `run` is set.
void add_totals(Report& report, const std::vector<RunRecord>& runs,
                const std::optional<BudgetTerms>& budget, Subject subject);

}  // namespace shoal::ledger
