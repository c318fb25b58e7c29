#pragma once

#include "privacy/report/outline.h"

// A report's tables. One that does not apply has no rows.
namespace shoal::reporting {

Outline::Section table_of_runs(const Report& report);
// The budget and the totals, each with its meaning.
Outline::Section table_of_totals(const Report& report);
// The one run's other epsilons, its settings, and the details.
Outline::Section table_of_details(const Report& report);

}  // namespace shoal::reporting
