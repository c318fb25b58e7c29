#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "shoal/privacy/report.h"

// Reading the file that an engine or a mechanism keeps with `ledger`. It may be read while runs
// write to it. Runs are numbered from 1 in the order they began; `run` defaults to the last.
namespace shoal {

/// The report on one run, worked out from the entries alone. If the ledger has several runs, it
/// includes `total_epsilon`, or says in `total_epsilon_note` why there is none.
/// Throws FileError if the file is unreadable, damaged, of a newer version or without a run.
Report report_ledger(const std::filesystem::path& path, std::optional<std::int64_t> run = {});

/// The same report, with `findings` on damage, edits and mismatches in any run. No guarantee holds
/// for a damaged ledger, so its epsilon is infinite. Throws FileError only if there is nothing to
/// audit: the file is unreadable, not a ledger, of a newer version or without a run.
Report audit_ledger(const std::filesystem::path& path, std::optional<std::int64_t> run = {});

}  // namespace shoal
