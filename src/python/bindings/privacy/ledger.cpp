#include "shoal/privacy/ledger.h"

#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {
namespace {

constexpr const char* kCreateLedgerDoc =
    R"(Makes a ledger that admits a run only if its whole plan fits into what is left of the budget.

It does nothing if the ledger exists with this budget, so every process of a job may call it, at
every start. A ledger with another budget, or with none, raises PrivacyError and is left as it is.

adjacency  Of the budget's guarantee. Every sampler supports 'zero_out'.
unit       The unit that every run must have; by default that of the first run.)";

void create_ledger_with(const std::filesystem::path& path, double epsilon, double delta,
                        const std::string& adjacency, const std::optional<std::string>& unit) {
  create_ledger(path, {epsilon, delta, parse_adjacency(adjacency), unit});
}

}  // namespace

void bind_ledger(py::module_& module) {
  module.def("create_ledger", &create_ledger_with, "path"_a, py::kw_only(), "epsilon"_a, "delta"_a,
             "adjacency"_a = name_of(BudgetOptions().adjacency), "unit"_a = py::none(),
             ReleaseGil(), kCreateLedgerDoc);
  module.def(
      "report_ledger", &report_ledger, "path"_a, "run"_a = py::none(), ReleaseGil(),
      "The report on one run of a ledger, counted from 1 and by default the last one written to. "
      "With several runs it includes total_epsilon. Raises FileError if the file is damaged.");
  module.def("audit_ledger", &audit_ledger, "path"_a, "run"_a = py::none(), ReleaseGil(),
             "The same report, with findings on damage, edits and mismatches in any run.");
}

}  // namespace shoal::python
