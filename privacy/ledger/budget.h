#pragma once

#include <optional>
#include <string>
#include <vector>

#include "privacy/ledger/contents.h"

// What runs take of a ledger's budget.
namespace shoal::ledger {

// "epsilon = 8 at delta = 1e-05"
std::string limit_in_words(const BudgetOptions& limit);

// Why `plan` cannot join `holders`, and what could; empty if it can. `holders` are the runs that
// take some of the budget.
std::optional<std::string> obstacle_to(const Plan& plan, const BudgetTerms& terms,
                                       const std::vector<RunRecord>& holders);

// Empty if `runs` break the budget, as no writer would have let them.
std::optional<Budget> budget_kept_by(const std::vector<RunRecord>& runs, const BudgetTerms& terms);

}  // namespace shoal::ledger
