#pragma once

#include <vector>

#include "privacy/report/markup.h"
#include "shoal/privacy/report.h"

namespace shoal::reporting {

// The best attack, on the whole dataset if the ledger holds more than this run. Then the run's
// epsilon against steps and against delta, if it is that of its plan. None if nothing holds.
std::vector<Chart> charts_of(const Report& report);

}  // namespace shoal::reporting
