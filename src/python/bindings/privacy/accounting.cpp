#include "shoal/privacy/accounting.h"

#include "src/python/bindings/pickling.h"
#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {
namespace {

using StagePairs = std::vector<std::pair<double, std::int64_t>>;

StagePairs stage_pairs(const PrivacyEvent& event) {
  StagePairs pairs;
  for (const NoiseStage& stage : event.stages) {
    pairs.emplace_back(stage.noise_multiplier, stage.steps);
  }
  return pairs;
}

Adjacency adjacency_for(const PrivacyEvent& event, const std::optional<std::string>& name) {
  return name ? parse_adjacency(*name) : default_adjacency(event.sampling);
}

void bind_event(py::module_& module) {
  py::class_<PrivacyEvent>(module, "PrivacyEvent", R"(The steps of one run, from an epoch's start.

stages is a list of (noise_multiplier, steps). A single Gaussian release on the whole dataset is
PrivacyEvent(Poisson(n, n), [(sigma, 1)]).)")
      .def(py::init([](const Sampling& sampling, const StagePairs& stages, const Noise& noise) {
             PrivacyEvent event{.sampling = sampling, .noise = noise};
             for (const auto& [noise_multiplier, steps] : stages) {
               event.stages.push_back({noise_multiplier, steps});
             }
             return event;
           }),
           "sampling"_a, "stages"_a, "noise"_a = "independent")
      .def_property_readonly("sampling", [](const PrivacyEvent& self) { return self.sampling; })
      .def_property_readonly("stages", &stage_pairs)
      .def_readonly("noise", &PrivacyEvent::noise)
      .def(
          "__eq__",
          [](const PrivacyEvent& self, const PrivacyEvent& other) { return self == other; },
          py::is_operator())
      .def("__reduce__",
           [](const PrivacyEvent& self) {
             return Reduced(py::make_tuple(
                 py::type::of<PrivacyEvent>(),
                 py::make_tuple(Sampling(self.sampling), stage_pairs(self), self.noise)));
           })
      .def("__repr__", [](const PrivacyEvent& self) {
        return call_repr("PrivacyEvent", with_noise(py::dict("sampling"_a = Sampling(self.sampling),
                                                             "stages"_a = stage_pairs(self)),
                                                    self.noise));
      });
}

void bind_curve(py::module_& module) {
  py::class_<PrivacyCurve>(module, "PrivacyCurve",
                           "The (epsilon, delta) guarantees of some events together, all fixed "
                           "before the first one ran. Every figure errs on the safe side.")
      .def(py::init([](std::vector<PrivacyEvent> events, const std::string& adjacency,
                       const std::string& accountant) {
             return without_gil([&] {
               return PrivacyCurve(std::move(events), parse_adjacency(adjacency),
                                   parse_accountant(accountant));
             });
           }),
           "events"_a, "adjacency"_a, py::kw_only(), "accountant"_a = "pld")
      .def("epsilon", &PrivacyCurve::epsilon, "delta"_a, ReleaseGil(),
           "An upper bound: infinite if a step has no noise, and 0 if there are no steps.")
      .def("delta", &PrivacyCurve::delta, "epsilon"_a, ReleaseGil(),
           "An upper bound. delta(0) bounds the advantage of any membership attack.")
      .def(
          "accountant",
          [](const PrivacyCurve& self, double delta) { return name_of(self.accountant(delta)); },
          "delta"_a, ReleaseGil(), "What gives epsilon(delta): 'pld', or 'rdp' past its range.")
      .def("tradeoff", &PrivacyCurve::tradeoff, "false_positive_rates"_a, ReleaseGil(),
           "For each rate, a lower bound on any membership attack's false-negative rate.")
      .def("__reduce__", [](const PrivacyCurve& self) {
        const py::object make =
            py::module_::import("functools")
                .attr("partial")(py::type::of<PrivacyCurve>(),
                                 "accountant"_a = name_of(self.chosen_accountant()));
        return Reduced(py::make_tuple(
            make, py::make_tuple(std::vector(self.events()), name_of(self.adjacency()))));
      });
}

}  // namespace

void bind_accounting(py::module_& module) {
  bind_event(module);
  bind_curve(module);
  module.def(
      "calibrate",
      [](const PrivacyEvent& event, double epsilon, double delta,
         const std::optional<std::string>& adjacency, const std::string& accountant) {
        return calibrate(event, adjacency_for(event, adjacency), epsilon, delta,
                         parse_accountant(accountant));
      },
      "event"_a, py::kw_only(), "epsilon"_a, "delta"_a, "adjacency"_a = py::none(),
      "accountant"_a = "pld", ReleaseGil(),
      "The factor on every noise multiplier of event that makes it cost at most epsilon. With "
      "multipliers of 1, it is the noise multiplier itself.");
  module.def(
      "epsilon_lower_bound",
      [](const PrivacyEvent& event, double delta, const std::optional<std::string>& adjacency) {
        return epsilon_lower_bound(event, adjacency_for(event, adjacency), delta);
      },
      "event"_a, py::kw_only(), "delta"_a, "adjacency"_a = py::none(), ReleaseGil(),
      "For Shuffle, an epsilon below which no analysis can go: a diagnosis, never a guarantee. "
      "None for the other samplings, and for correlated noise.");
}

}  // namespace shoal::python
