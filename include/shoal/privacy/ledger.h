#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "shoal/privacy/report.h"

// The file that an engine or a mechanism keeps with `ledger`. It may be read while runs write to
// it. Runs are numbered from 1 in the order they began; `run` defaults to the last one written to.
namespace shoal {

/// Give `epsilon` and `delta`.
struct BudgetOptions {
  double epsilon = 0;
  double delta = 0;
  /// Every sampler supports the default. A run is charged at least what it costs under its own.
  Adjacency adjacency = Adjacency::zero_out;
  /// The unit that every run must have; by default that of the first run.
  std::optional<std::string> unit;
};

/// Makes a ledger that admits a run only if its whole plan fits into what is left of the budget.
/// Does nothing if the ledger exists with this budget, so every process of a job may call it.
/// Throws PrivacyError if it exists with another budget or with none, FileError if the file is
/// unwritable, damaged or no ledger, and std::invalid_argument for a value out of range.
void create_ledger(const std::filesystem::path& path, const BudgetOptions& budget);

/// The report on one run, worked out from the entries alone. If the ledger has several runs, it
/// includes `total_epsilon`, or says in `total_epsilon_note` why there is none. Throws FileError if
/// the file is unreadable, damaged, of a newer version, or has neither a run nor a budget.
Report report_ledger(const std::filesystem::path& path, std::optional<std::int64_t> run = {});

/// The same report, with `findings` on damage, edits and mismatches in any run. No guarantee holds
/// for a damaged ledger, so its epsilon is infinite. Throws FileError only if there is nothing to
/// audit: the file is unreadable, not a ledger, of a newer version, or without a run or a budget.
Report audit_ledger(const std::filesystem::path& path, std::optional<std::int64_t> run = {});

}  // namespace shoal
