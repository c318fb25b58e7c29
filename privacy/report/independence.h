#pragma once

#include <string>

#include "shoal/privacy/report.h"

// What a report says about how it is known that each loss depends on its own record alone.
namespace shoal::reporting {

// Sets `report.independence`, and rewords its assumption. A report with no step, or with no
// guarantee, vouches for nothing, and so says "assumed" at any level.
void show_independence(Report& report, Independence level);

// The one of a report's assumptions that explains its level.
std::string independence_assumption(const Report& report);

// The level, and its meaning in a few words.
std::string independence_in_brief(const Report& report);

}  // namespace shoal::reporting
