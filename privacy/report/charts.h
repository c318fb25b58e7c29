#pragma once

#include <vector>

#include "privacy/report/markup.h"
#include "shoal/privacy/report.h"

namespace shoal::reporting {

// Epsilon against steps, epsilon against delta, and the best membership attack. None unless the
// report's epsilon is finite and is that of its plan.
std::vector<Chart> charts_of(const Report& report);

}  // namespace shoal::reporting
