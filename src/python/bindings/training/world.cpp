#include "shoal/replicas.h"
#include "src/python/bindings/pickling.h"
#include "src/python/bindings/training/bindings.h"

namespace shoal::python {
namespace {

using TensorOrModel = Annotated<
    "torch.Tensor | torch.nn.Module | collections.abc.Mapping[str, torch.Tensor] | "
    "collections.abc.Iterable[tuple[str, torch.Tensor]]">;

ReplicaCheck check_python_replicas(const TensorOrModel& value,
                                   const ProcessGroupArgument& process_group) {
  const World world = world_of(process_group);
  if (py::isinstance(value, py::module_::import("torch").attr("Tensor"))) {
    const auto tensor = value.cast<at::Tensor>();
    return without_gil([&] { return check_replicas(tensor, world); });
  }
  const Model model = model_of(value);
  return without_gil([&] { return check_replicas(model, world); });
}

}  // namespace

// The group is passed by name: a cast would work only if torch was built with this same pybind11.
World world_of(const py::object& process_group) {
  const py::object name = py::module_::import("shoal._ranks").attr("group_name")(process_group);
  return name.is_none() ? World::alone()
                        : World(compat::process_group_named(name.cast<std::string>()));
}

std::optional<Seconds> seconds_of(const py::object& timeout) {
  if (timeout.is_none()) {
    return std::nullopt;
  }
  const bool is_timedelta = py::hasattr(timeout, "total_seconds");
  return Seconds(py::float_(is_timedelta ? timeout.attr("total_seconds")() : timeout));
}

void bind_world(py::module_& module) {
  module.def(
      "shared_key",
      [](const ProcessGroupArgument& process_group) {
        const World world = world_of(process_group);
        return without_gil([&] { return world.shared_key(); });
      },
      "process_group"_a);

  py::class_<ReplicaCheck>(module, "ReplicaCheck",
                           "The outcome of check_replicas(). It is true if all ranks agree.")
      .def_readonly("name", &ReplicaCheck::name, "The first parameter or buffer that differs.")
      .def_readonly("ranks", &ReplicaCheck::ranks, "The ranks on which it differs from rank 0's.")
      .def_readonly("message", &ReplicaCheck::message)
      .def(pickled_as(&ReplicaCheck::name, &ReplicaCheck::ranks, &ReplicaCheck::message))
      .def_property_readonly("identical", &ReplicaCheck::identical)
      .def("__bool__", &ReplicaCheck::identical)
      .def("__repr__", [](const ReplicaCheck& self) {
        return "<ReplicaCheck: " + (self.identical() ? "identical" : self.message) + ">";
      });
  module.def("check_replicas", &check_python_replicas, "value"_a, py::kw_only(),
             "process_group"_a = py::none(),
             "Whether a tensor, or each parameter and buffer of a model, has the same bits on all "
             "ranks. Every rank must call it.");
}

}  // namespace shoal::python
