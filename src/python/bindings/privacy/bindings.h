#pragma once

#include <optional>

#include "shoal/privacy/plan.h"
#include "src/python/bindings/common.h"
#include "src/python/bindings/privacy/libraries.h"
#include "src/python/bindings/privacy/noise.h"

// shoal._privacy: one function and one file for each topic.
namespace shoal::python {

void bind_sampling(py::module_& module);
void bind_noise(py::module_& module);
void bind_sampler(py::module_& module);
void bind_accounting(py::module_& module);
py::class_<Plan> bind_plan(py::module_& module);
// Also adds Plan.report(), as each of the two classes names the other.
void bind_report(py::module_& module, py::class_<Plan> plan);
void bind_ledger(py::module_& module);
void bind_shard(py::module_& module);
void bind_audit(py::module_& module);

// Fills in what is left out from torch.distributed's default group, if there is one. Processes
// that were spawned by hand have a group, but none of a launcher's variables.
void default_to_process_group(std::optional<int>& rank, std::optional<int>& world_size);

// For a repr, which leaves the default noise out.
inline py::dict with_noise(py::dict arguments, const Noise& noise) {
  if (noise != Noise()) {
    arguments["noise"] = noise;
  }
  return arguments;
}

// From a sequence, an array or a tensor. Anything else is a TypeError that states `rule`.
template <typename Number>
std::vector<Number> list_of(const py::object& values, const char* rule) {
  try {
    return (py::hasattr(values, "tolist") ? values.attr("tolist")() : values)
        .cast<std::vector<Number>>();
  } catch (const py::cast_error&) {
    throw py::type_error(std::string(rule) + ", in a flat list, array or tensor");
  }
}

}  // namespace shoal::python
