#include "shoal/privacy/ledger.h"

#include "privacy/accounting/renyi_filter.h"
#include "privacy/base/require.h"
#include "privacy/ledger/budget.h"
#include "privacy/ledger/file.h"
#include "privacy/ledger/summary.h"
#include "privacy/ledger/totals.h"
#include "shoal/privacy/errors.h"

namespace shoal {
namespace {

using detail::text;
using ledger::Contents;
using ledger::RunRecord;

// The header has a limit.
constexpr std::size_t kLongestUnit = 256;

// With a torn line recovered in memory, as the next writer will recover it on disk.
Contents recovered_contents(const std::filesystem::path& path) {
  Contents contents = ledger::read_contents(path);
  if (contents.id().empty()) {
    throw FileError(text("ledger ", contents.name(),
                         contents.torn() ? " is cut off within its first line" : " is empty"));
  }
  for (const ledger::Entry& entry : contents.recovery()) {
    contents.apply(entry);
  }
  return contents;
}

std::string budget_in_words(const BudgetOptions& limit) {
  return text(ledger::limit_in_words(limit), " (", name_of(limit.adjacency), ", ",
              limit.unit ? text("unit \"", *limit.unit, "\"") : "no unit given", ")");
}

Report report_on_unused_budget(const Contents& contents) {
  Report report;
  ledger::add_totals(report, {}, contents.budget(), ledger::Subject::recorded);
  report.delta = report.budget->delta;
  report.adjacency = report.budget->adjacency;
  report.unit = report.budget->unit;
  report.of_ledger = true;
  report.details.push_back({"runs", std::int64_t{0}});
  report.details.push_back({"ledger_checksum", contents.checksum(contents.lines())});
  return report;
}

Report report_on_run(const Contents& contents, std::optional<std::int64_t> chosen) {
  const std::int64_t runs = std::ssize(contents.runs());
  if (runs == 0 && contents.budget() && !chosen) {
    return report_on_unused_budget(contents);
  }
  if (runs == 0) {
    throw FileError(text("ledger ", contents.name(),
                         contents.torn() ? " is cut off before its first run"
                                         : " has no run yet; one is entered at its first step"));
  }
  const auto latest = std::ranges::max_element(contents.runs(), {}, &RunRecord::last_line);
  const std::int64_t number = chosen.value_or(contents.number_of(latest->id));
  detail::require(number >= 1 && number <= runs, "run must be between 1 and ", runs,
                  ", the number of runs in ", contents.name(), ", got ", number);
  const RunRecord& run = contents.runs()[number - 1];
  Report report = ledger::report_on(run);
  report.run = number;
  report.of_ledger = true;
  if (run.open) {
    report.warnings.emplace_back(
        "The ledger does not close this run: it is still going, it crashed, or the file's end is "
        "missing. All the steps that it reserved are counted.");
  }
  report.details.push_back({"purpose", run.info.purpose});
  report.details.push_back({"run", number});
  report.details.push_back({"runs", runs});
  report.details.push_back({"resumes", run.resumes});
  if (contents.damage().empty()) {
    report.details.push_back({"ledger_checksum", contents.checksum(contents.lines())});
    ledger::add_totals(report, contents.runs(), contents.budget(), ledger::Subject::recorded);
  }
  return report;
}

void add_findings_on_runs(const Contents& contents, std::vector<Finding>& findings) {
  std::int64_t number = 0;
  for (const RunRecord& run : contents.runs()) {
    ++number;
    if (const auto& claimed = run.info.plan.account_as()) {
      findings.push_back(
          {"mismatch", text("run ", number, " sampled with ", name_of(run.info.plan.sampling()),
                            " but asked to be accounted as another sampling (", name_of(*claimed),
                            "); its nominal_epsilon is no guarantee")});
    }
    if (!run.void_reason.empty()) {
      findings.push_back({"void", text("run ", number, " has no guarantee: ", run.void_reason)});
    }
  }
}

}  // namespace

void create_ledger(const std::filesystem::path& path, const BudgetOptions& budget) {
  const double order = accounting::RenyiFilter::order_for(budget.epsilon, budget.delta);
  if (budget.unit) {
    detail::require(!budget.unit->empty() && budget.unit->size() <= kLongestUnit,
                    "unit must name what one index stands for, such as \"record\", in 1 to ",
                    kLongestUnit, " bytes, got ", budget.unit->size());
  }
  const ledger::File file(path, ledger::BudgetTerms{budget, order});
  const auto& found = file.contents().budget();
  if (!found) {
    throw PrivacyError(text("ledger ", path.string(), " exists without a budget, and one must be ",
                            "set before any run. Leave it as it is, and give another path"));
  }
  const BudgetOptions& limit = found->limit;
  if (limit.epsilon != budget.epsilon || limit.delta != budget.delta ||
      limit.adjacency != budget.adjacency ||
      !ledger::same_unit(limit.unit.value_or(""), budget.unit.value_or(""))) {
    throw PrivacyError(text("ledger ", path.string(), " has a budget of ", budget_in_words(limit),
                            ", which cannot become ", budget_in_words(budget),
                            ". Give the same budget to go on with this ledger"));
  }
}

Report report_ledger(const std::filesystem::path& path, std::optional<std::int64_t> run) {
  const Contents contents = recovered_contents(path);
  contents.require_intact();
  return report_on_run(contents, run);
}

Report audit_ledger(const std::filesystem::path& path, std::optional<std::int64_t> run) {
  const Contents contents = recovered_contents(path);
  std::vector<Finding> findings = contents.damage();
  const bool damaged = !findings.empty();
  const bool run_is_lost = damaged && run.value_or(1) > std::ssize(contents.runs());
  Report report = run_is_lost ? Report{} : report_on_run(contents, run);
  report.of_ledger = true;
  if (damaged) {
    report.caveats.emplace_back("the ledger is damaged or was edited");
    report.void_guarantee("the ledger is damaged or was edited");
  }
  if (contents.torn()) {
    findings.push_back({"torn_line",
                        "the last line is incomplete, so each run that was not closed is charged "
                        "one more block; if the file was cut, more may be missing"});
  }
  if (!damaged && contents.budget() && !report.budget) {
    findings.push_back(
        {"overspent",
         text("the runs do not keep to the budget of ", budget_in_words(contents.budget()->limit),
              "; shoal would not have admitted them, so the file was rewritten")});
  }
  add_findings_on_runs(contents, findings);
  report.findings = std::move(findings);
  return report;
}

}  // namespace shoal
