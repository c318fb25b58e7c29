#pragma once

#include "privacy/ledger/contents.h"

namespace shoal::ledger {

// The report on `run`, at the steps that it was charged.
Report report_on(const RunRecord& run);

}  // namespace shoal::ledger
