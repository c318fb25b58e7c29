#include "shoal/privacy/report.h"

#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {
namespace {

auto details_by_name(const Report& report) {
  py::typing::Dict<py::str, decltype(Detail::value)> details;
  for (const Detail& detail : report.details) {
    details[py::str(detail.name)] = detail.value;
  }
  return details;
}

}  // namespace

void bind_report(py::module_& module, py::class_<Plan> plan) {
  py::class_<Finding>(module, "Finding", "Something that an audit found wrong.")
      .def_readonly("kind", &Finding::kind, "A fixed name, such as 'batch_size'.")
      .def_readonly("message", &Finding::message)
      .def("__repr__", [](const Finding& self) {
        return call_repr("Finding", py::dict("kind"_a = self.kind, "message"_a = self.message));
      });

  py::class_<Report>(module, "Report",
                     "The guarantee of one run, and what it rests on. str() gives it in words.")
      .def_readonly("epsilon", &Report::epsilon, "Spent so far. Always a figure that holds.")
      .def_readonly("planned_epsilon", &Report::planned_epsilon,
                    "The one to quote if the run was stopped because of what it showed.")
      .def_readonly("delta", &Report::delta)
      .def_readonly("noise_multiplier", &Report::noise_multiplier)
      .def_readonly("steps", &Report::steps)
      .def_readonly("planned_steps", &Report::planned_steps)
      .def_readonly("sampler", &Report::sampler)
      .def_readonly("adjacency", &Report::adjacency)
      .def_readonly("unit", &Report::unit)
      .def_readonly("accountant", &Report::accountant)
      .def_readonly("dataset_size", &Report::dataset_size)
      .def_readonly("batch_size", &Report::batch_size)
      .def_readonly("secure", &Report::secure, "False if the randomness came from a seed.")
      .def_readonly("clipping", &Report::clipping)
      .def_readonly("independence", &Report::independence,
                    "How it is known that each loss depends on its own record alone: 'traced', "
                    "'tested' or 'assumed'. The weakest level of any step.")
      .def_readonly("nominal_epsilon", &Report::nominal_epsilon,
                    "What the steps would cost under the plan's account_as. No guarantee.")
      .def_readonly("epsilon_lower_bound", &Report::epsilon_lower_bound,
                    "For Shuffle: no analysis can claim less.")
      .def_readonly("total_epsilon", &Report::total_epsilon, "Of all the runs in a ledger.")
      .def_readonly("total_epsilon_note", &Report::total_epsilon_note,
                    "What total_epsilon covers, or why the runs cannot be combined.")
      .def_readonly("void_reason", &Report::void_reason, "Why no guarantee holds; else empty.")
      .def_readonly("assumptions", &Report::assumptions)
      .def_readonly("not_covered", &Report::not_covered)
      .def_readonly("warnings", &Report::warnings)
      .def_readonly("findings", &Report::findings, "A list after an audit, and otherwise None.")
      .def_readonly("plan", &Report::plan)
      .def_property_readonly("details", &details_by_name, "Further figures, by name.")
      .def("to_json", &Report::to_json, "One JSON object, with infinity written as \"inf\".")
      .def("to_html", &Report::to_html, py::call_guard<py::gil_scoped_release>(),
           "One self-contained web page, with plots.")
      .def("__str__", &Report::to_text)
      .def("__repr__", [](const Report& self) {
        return call_repr("Report", py::dict("epsilon"_a = self.epsilon, "delta"_a = self.delta,
                                            "steps"_a = self.steps, "sampler"_a = self.sampler,
                                            "secure"_a = self.secure));
      });

  plan.def(
      "report",
      [](const Plan& self, std::optional<std::int64_t> steps) {
        return make_report(self, steps.value_or(self.steps()));
      },
      "steps"_a = py::none(), ReleaseGil(),
      "The report that a run would give after the first steps, or after all.");
}

}  // namespace shoal::python
