#pragma once

#include "shoal/privacy/audit.h"

namespace shoal::detail {

// The audit as details and findings, for text and pages. It describes no run, so has no epsilon.
Report report_on_scores(const ScoreAudit& audit);

}  // namespace shoal::detail
