#include "src/python/bindings/pickling.h"
#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {
namespace {

constexpr const char* kCorrelatedDoc =
    R"(Noise that partly takes back the noise of earlier steps, for Shuffle, Poisson or BallsInBins.

A plan chooses whichever of the first three is left out, and plan.noise has all three.

bands      How many steps' draws make up one step's noise. Each takes as long as independent noise.
strength   How much of the last step's draw is taken back: at least 0, and below 1.
period     A record's steps lie whole periods apart. Under Shuffle it is the epoch.
max_bands  The most bands that the plan may choose.
momentum   The optimizer's. It guides the choice, and never enters epsilon.)";

// Those that differ from the defaults.
py::dict settings_of(const Correlated& noise) {
  py::dict settings;
  const auto add = [&](const char* name, auto member) {
    if (noise.*member != Correlated().*member) {
      settings[name] = noise.*member;
    }
  };
  add("bands", &Correlated::bands);
  add("strength", &Correlated::strength);
  add("period", &Correlated::period);
  add("max_bands", &Correlated::max_bands);
  add("momentum", &Correlated::momentum);
  return settings;
}

}  // namespace

void bind_noise(py::module_& module) {
  py::class_<Correlated>(module, "Correlated", kCorrelatedDoc)
      .def(
          py::init([](std::optional<std::int64_t> bands, std::optional<double> strength,
                      std::optional<std::int64_t> period, std::int64_t max_bands, double momentum) {
            const Correlated noise{bands, strength, period, max_bands, momentum};
            validate(noise);
            return noise;
          }),
          py::kw_only(), "bands"_a = py::none(), "strength"_a = py::none(), "period"_a = py::none(),
          "max_bands"_a = Correlated().max_bands, "momentum"_a = Correlated().momentum)
      .def_readonly("bands", &Correlated::bands)
      .def_readonly("strength", &Correlated::strength)
      .def_readonly("period", &Correlated::period)
      .def_readonly("max_bands", &Correlated::max_bands)
      .def_readonly("momentum", &Correlated::momentum)
      .def(
          "__eq__", [](const Correlated& self, const Correlated& other) { return self == other; },
          py::is_operator())
      .def("__hash__",
           [](const Correlated& self) {
             return py::hash(py::tuple(settings_of(self).attr("items")()));
           })
      .def(pickled_as(&Correlated::bands, &Correlated::strength, &Correlated::period,
                      &Correlated::max_bands, &Correlated::momentum))
      .def("__repr__",
           [](const Correlated& self) { return call_repr("Correlated", settings_of(self)); });
}

}  // namespace shoal::python
