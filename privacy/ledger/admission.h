#pragma once

#include <optional>
#include <string>

#include "privacy/ledger/file.h"

// What a ledger has to say to a run that is about to join it. Call these within File::append() or
// File::inspect(), so that no other run can join meanwhile.
namespace shoal::ledger {

// Throws PrivacyError unless the run fits the budget, holds its share already, or there is none.
void require_admission(const File& file, const RunRecord& run);

// Whether a writer with `plan` might go on to resume one of the ledger's runs.
bool has_resumable_run(const Contents& contents, const Plan& plan);

// Each is empty if there is no cause for it.
std::optional<std::string> unit_warning(const Contents& contents, const Plan& plan);
std::optional<std::string> void_budget_warning(const Contents& contents);
std::optional<std::string> restart_warning(const File& file, const Plan& plan);

}  // namespace shoal::ledger
