#pragma once

#include <vector>

#include "privacy/ledger/contents.h"

namespace shoal::ledger {

// The report on `run`, at the steps that it was charged.
Report report_on(const RunRecord& run);

// Sets total_epsilon, or says why there is none, if more than one of `runs` is in the ledger.
void add_total(Report& report, const std::vector<RunRecord>& runs);

}  // namespace shoal::ledger
