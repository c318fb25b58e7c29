#include "shoal/privacy/sampling.h"

#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {
namespace {

// Binds a sampling with the two sizes and, if it has one, its further field.
template <typename Kind, typename... Field, typename... Argument>
py::class_<Kind> bind_sampling_kind(py::module_& module, const char* name, const char* doc,
                                    const Argument&... argument) {
  const std::vector<const char*> names{"dataset_size", "batch_size", argument.name...};
  const auto fields = [names](const py::handle self) {
    py::dict values;
    for (const char* field : names) {
      values[field] = self.attr(field);
    }
    return values;
  };
  return py::class_<Kind>(module, name, doc)
      .def(py::init([](std::int64_t dataset_size, std::int64_t batch_size, Field... field) {
             const Kind sampling{dataset_size, batch_size, field...};
             validate(sampling);
             return sampling;
           }),
           "dataset_size"_a, "batch_size"_a, argument...)
      .def_readonly("dataset_size", &Kind::dataset_size)
      .def_readonly("batch_size", &Kind::batch_size, "The global logical batch, over all ranks.")
      .def_property_readonly(
          "name", [](const Kind& self) { return name_of(self); },
          "As in reports and on the command line.")
      .def_property_readonly("steps_per_epoch",
                             [](const Kind& self) { return steps_per_epoch(self); })
      .def_property_readonly("default_adjacency",
                             [](const Kind& self) { return name_of(default_adjacency(self)); })
      .def(
          "__eq__", [](const Kind& self, const Kind& other) { return self == other; },
          py::is_operator())
      .def(
          "__hash__",
          [=](const py::handle self) { return py::hash(py::tuple(fields(self).attr("values")())); })
      .def("__reduce__",
           [=](const py::handle self) {
             return py::make_tuple(py::type::of(self), py::tuple(fields(self).attr("values")()));
           })
      .def("__repr__", [=](const py::handle self) { return call_repr(name, fields(self)); });
}

}  // namespace

void bind_sampling(py::module_& module) {
  bind_sampling_kind<Poisson>(
      module, "Poisson",
      "Each record joins each batch independently, with probability batch_size / dataset_size.");
  bind_sampling_kind<TruncatedPoisson, std::int64_t>(
      module, "TruncatedPoisson",
      "Poisson, with a batch above max_batch_size cut to a random subset of that size.",
      "max_batch_size"_a)
      .def_readonly("max_batch_size", &TruncatedPoisson::max_batch_size);
  bind_sampling_kind<FixedSize>(
      module, "FixedSize", "A fresh random subset of exactly batch_size records in each step.");
  bind_sampling_kind<Shuffle, bool>(module, "Shuffle",
                                    "A fresh permutation in each epoch, cut into batches.",
                                    "drop_last"_a = false)
      .def_readonly("drop_last", &Shuffle::drop_last);
  bind_sampling_kind<BallsInBins>(
      module, "BallsInBins",
      "In each epoch, each record independently picks one of the epoch's steps.");
}

}  // namespace shoal::python
