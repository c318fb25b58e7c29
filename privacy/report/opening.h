#pragma once

#include <vector>

#include "privacy/report/guarantee.h"
#include "privacy/report/outline.h"

namespace shoal::reporting {

// The first line's meaning, for a reader who does not know differential privacy.
std::vector<Outline::Sentence> opening_of(const Report& report);

// A bound on a rate, such as "9.24%".
std::string percent_rounded_up(double rate);
// Of the best attack at 1% false alarms: "it finds at most 9.24% of true cases".
std::string most_hits(const Report& report, const Guarantee& guarantee);

}  // namespace shoal::reporting
