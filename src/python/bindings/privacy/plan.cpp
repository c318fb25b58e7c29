#include "shoal/privacy/plan.h"

#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {
namespace {

constexpr const char* kPlanDoc =
    R"(What will run and what it costs: the one source for both the sampler and the accountant.

Give delta, one of steps and epochs, and one of epsilon (a target to calibrate the noise to) and
noise_multiplier (0 is for debugging, and gives an infinite epsilon).

adjacency       'add_remove', 'zero_out' or 'replace_one'; by default the sampling's own.
unit            What one index of the dataset stands for, such as 'user'.
account_as      Another sampling, or its name. That is a mismatch, which raises PrivacyError unless
                on_mismatch is 'warn'. epsilon is still the figure that holds.
noise_schedule  Factors on the noise multiplier, spread evenly over the run.
accountant      'pld' or 'rdp'.
noise           'independent', 'correlated' or a Correlated. With Shuffle, correlated noise gives
                batches of a fixed size about the accuracy of Poisson's.)";

Plan make_plan(const Sampling& sampling, double delta, std::optional<std::int64_t> steps,
               std::optional<double> epochs, std::optional<double> epsilon,
               std::optional<double> noise_multiplier, const std::optional<std::string>& adjacency,
               const std::string& unit, const decltype(PlanOptions::account_as)& account_as,
               const std::string& on_mismatch,
               const std::optional<std::vector<double>>& noise_schedule,
               const std::string& accountant, const Noise& noise) {
  const py::gil_scoped_release released;
  return Plan(sampling,
              {.delta = delta,
               .steps = steps,
               .epochs = epochs,
               .epsilon = epsilon,
               .noise_multiplier = noise_multiplier,
               .adjacency = adjacency ? std::optional(parse_adjacency(*adjacency)) : std::nullopt,
               .unit = unit,
               .account_as = account_as,
               .on_mismatch = parse_on_mismatch(on_mismatch),
               .noise_schedule = noise_schedule.value_or(std::vector<double>{}),
               .accountant = parse_accountant(accountant),
               .noise = noise});
}

}  // namespace

py::class_<Plan> bind_plan(py::module_& module) {
  return py::class_<Plan>(module, "Plan", kPlanDoc)
      .def(py::init(&make_plan), "sampling"_a, py::kw_only(), "delta"_a, "steps"_a = py::none(),
           "epochs"_a = py::none(), "epsilon"_a = py::none(), "noise_multiplier"_a = py::none(),
           "adjacency"_a = py::none(), "unit"_a = "record", "account_as"_a = py::none(),
           "on_mismatch"_a = "refuse", "noise_schedule"_a = py::none(), "accountant"_a = "pld",
           "noise"_a = "independent")
      .def_property_readonly("sampling", [](const Plan& self) { return self.sampling(); })
      .def_property_readonly("steps", &Plan::steps)
      .def_property_readonly("steps_per_epoch", &Plan::steps_per_epoch,
                             "The whole number of steps that one of `epochs` stands for.")
      .def_property_readonly("delta", &Plan::delta)
      .def_property_readonly("unit", &Plan::unit)
      .def_property_readonly("adjacency",
                             [](const Plan& self) { return name_of(self.adjacency()); })
      .def_property_readonly("accountant",
                             [](const Plan& self) { return name_of(self.accountant()); })
      .def_property_readonly("noise", &Plan::noise,
                             "'independent', or a Correlated with its bands, strength and period.")
      .def_property_readonly(
          "noise_rmse", &Plan::noise_rmse,
          "The root mean square, over the steps, of all the noise added so far, in clip norms.")
      .def_property_readonly("noise_multiplier", &Plan::noise_multiplier,
                             "Given or calibrated; before the schedule's factor, if there is one.")
      .def_property_readonly("noise_schedule", &Plan::noise_schedule)
      .def_property_readonly("epsilon", py::cpp_function(&Plan::epsilon, ReleaseGil()),
                             "Of the whole plan, for the sampling that runs.")
      .def_property_readonly(
          "account_as", [](const Plan& self) { return self.account_as(); },
          "The other sampling, if the plan goes ahead with a mismatch.")
      .def_property_readonly("nominal_epsilon",
                             py::cpp_function(&Plan::nominal_epsilon, ReleaseGil()),
                             "What the plan would cost under account_as. No guarantee.")
      .def_property_readonly("warnings", py::cpp_function(&Plan::warnings, ReleaseGil()))
      .def("noise_multiplier_at", &Plan::noise_multiplier_at, "step"_a,
           "What a step, counted from 0, uses.")
      .def("epsilon_after", &Plan::epsilon_after, "steps"_a, ReleaseGil(),
           "The epsilon of the first steps.")
      .def("epsilon_for_progress", &Plan::epsilon_for_progress, "steps"_a, ReleaseGil(),
           "For a progress bar: an upper bound on epsilon_after() that is free on most steps.")
      .def(
          "event",
          [](const Plan& self, std::optional<std::int64_t> steps) {
            return self.event(steps.value_or(self.steps()));
          },
          "steps"_a = py::none(), "The first steps, or all, to compose in a PrivacyCurve.")
      .def("curve", &Plan::curve, ReleaseGil(), "The whole plan's guarantee at every delta.")
      .def("differences", &Plan::differences, "other"_a, "One line for each setting that differs.")
      .def("to_json", &Plan::to_json, "Every setting, exactly.")
      .def_static("from_json", &Plan::from_json, "json"_a, "The inverse of to_json().")
      .def(
          "__eq__", [](const Plan& self, const Plan& other) { return self == other; },
          py::is_operator())
      .def(py::pickle([](const Plan& self) { return self.to_json(); },
                      [](const std::string& json) { return Plan::from_json(json); }))
      .def("__repr__", [](const Plan& self) {
        const py::dict settings("sampling"_a = Sampling(self.sampling()), "steps"_a = self.steps(),
                                "noise_multiplier"_a = self.noise_multiplier(),
                                "delta"_a = self.delta());
        return call_repr("Plan", with_noise(settings, self.noise()));
      });
}

}  // namespace shoal::python
