#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "shoal/model.h"
#include "shoal/optimizer.h"
#include "shoal/privacy/key.h"
#include "shoal/privacy/shard.h"
#include "shoal/world.h"
#include "src/python/bindings/common.h"
#include "src/python/bindings/training/libraries.h"

// shoal._training: one function and one file for each topic.
// Release the GIL around whatever runs autograd or waits for another rank. A std::function that
// was made from a Python callable takes it back by itself.
namespace shoal::python {

void bind_world(py::module_& module);
void bind_partition(py::module_& module);
void bind_engine(py::module_& module);
void bind_clipping_rule(py::module_& module);
void bind_mechanism(py::module_& module);
void bind_statistics(py::module_& module);
void bind_federated(py::module_& module);
void bind_canaries(py::module_& module);
void bind_signals(py::module_& module);
void bind_provenance(py::module_& module);
void bind_sharding(py::module_& module);

// The five options that every kind of run takes.
using KeyArgument = std::optional<Key>;
using LedgerArgument = std::optional<std::filesystem::path>;
using ProcessGroupArgument = Annotated<"torch.distributed.ProcessGroup | None">;
using ShardArgument = std::optional<Shard>;
using TimeoutArgument = Annotated<"float | datetime.timedelta | None">;

using DeviceArgument = Annotated<"torch.device | str">;
using TensorFunctionArgument = py::typing::Callable<at::Tensor(at::Tensor)>;

// These convert Python's arguments. They need the GIL; their results do not.

// From a torch.distributed group. None is the default group, or else a process that is alone.
World world_of(const py::object& process_group);
// From a number of seconds, a timedelta or None.
std::optional<Seconds> seconds_of(const py::object& timeout);
// From a torch.device or its name.
at::Device device_of(const py::object& device);
// From a torch.nn.Module, named parameters or a ModelView.
Model model_of(const py::object& model);
// From a ShardedModel or None.
std::shared_ptr<const detail::Sharding> sharding_of(const py::object& sharded_model);
std::shared_ptr<const detail::ShardFiles> shard_files_of(const py::object& shard_files);
// From an OptimizerView or None.
Optimizer optimizer_of(const py::object& view);
// From a function of indices. Any other result than a tensor is refused with the reason.
LossFunction tensor_function_of(const py::function& function);

}  // namespace shoal::python
