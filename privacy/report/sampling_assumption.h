#pragma once

#include <string>

#include "shoal/privacy/plan.h"

namespace shoal::reporting {

// The one of a report's assumptions that says how batches are drawn.
std::string sampling_assumption(const Plan& plan);

}  // namespace shoal::reporting
