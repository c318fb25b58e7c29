#pragma once

#include <string>

#include "shoal/privacy/sampling.h"

namespace shoal::reporting {

// The one of a report's assumptions that says how batches are drawn.
std::string sampling_assumption(const Sampling& sampling);

}  // namespace shoal::reporting
