#include "shoal/privacy/ledger.h"

#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {

void bind_ledger(py::module_& module) {
  module.def("report_ledger", &report_ledger, "path"_a, py::kw_only(), "run"_a = py::none(),
             ReleaseGil(),
             "The report on one run of a ledger, counted from 1 and by default the last. With "
             "several runs it includes total_epsilon. Raises FileError if the file is damaged.");
  module.def("audit_ledger", &audit_ledger, "path"_a, py::kw_only(), "run"_a = py::none(),
             ReleaseGil(),
             "The same report, with findings on damage, edits and mismatches in any run.");
}

}  // namespace shoal::python
