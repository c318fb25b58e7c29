#include "src/model/sharding.h"

#include "shoal/privacy/errors.h"
#include "src/checkpoint/checkpoint.h"
#include "src/checkpoint/shard_directory.h"
#include "src/compat/interception.h"
#include "src/compat/observers.h"
#include "src/python/bindings/training/bindings.h"
#include "src/python/bindings/training/callee.h"

namespace shoal::python {
namespace {

using Procedure = py::typing::Callable<void()>;

std::shared_ptr<const World> shared_world_of(const py::object& process_group) {
  return std::make_shared<World>(process_group.is_none() ? World::alone()
                                                         : world_of(process_group));
}

// As C++'s FileError, its message reaches the other ranks too.
template <typename Result = void, typename... Arguments>
Result on_files(const Callee& files, const char* method, const Arguments&... arguments) {
  try {
    return files.call<Result>(method, arguments...);
  } catch (const py::error_already_set& error) {
    const py::gil_scoped_acquire gil;
    if (error.matches(py::module_::import("shoal._errors").attr("FileError"))) {
      throw FileError(py::str(error.value()));
    }
    throw;
  }
}

}  // namespace

std::shared_ptr<const detail::Sharding> sharding_of(const py::object& sharded_model) {
  if (sharded_model.is_none()) {
    return nullptr;
  }
  using Entry = std::tuple<at::Tensor, at::Tensor, at::Tensor, std::int64_t, std::size_t>;
  const Callee model(sharded_model);
  auto sharding = std::make_shared<detail::Sharding>();
  for (const auto& [shard, whole, handle, dim, unit] : model.call<std::vector<Entry>>("describe")) {
    sharding->parameters.push_back({shard, whole, handle, dim, unit});
  }
  sharding->group = shared_world_of(sharded_model.attr("group"));
  sharding->replicas = shared_world_of(sharded_model.attr("replicas"));
  sharding->take_over = [model](detail::Sharding::Gather gather) {
    const py::gil_scoped_acquire gil;
    model.call("take_over", py::cpp_function(std::move(gather), ReleaseGil()));
  };
  sharding->hand_back = [model] { model.call("hand_back"); };
  sharding->gather_now = [model](std::size_t unit) { model.call("gather_now", unit); };
  sharding->end_pass = [model] { model.call("end_pass"); };
  sharding->pass_gradients_on = [model] { model.call("pass_gradients_on"); };
  return sharding;
}

std::shared_ptr<const detail::ShardFiles> shard_files_of(const py::object& shard_files) {
  const Callee files(shard_files);
  return std::make_shared<detail::ShardFiles>(detail::ShardFiles{
      .write =
          [files](const std::filesystem::path& directory, const NamedTensors& tensors) {
            return on_files<std::string>(files, "write", directory, tensors);
          },
      .open =
          [files](const std::filesystem::path& directory) { on_files(files, "open", directory); },
      .read = [files](const NamedTensors& tensors) { on_files(files, "read", tensors); }});
}

void bind_sharding(py::module_& module) {
  module.def(
      "observe_backward",
      [](const at::Tensor& tensor, const Procedure& observer, bool first) {
        compat::observe_backward(tensor, first ? compat::Order::first : compat::Order::last,
                                 [callee = Callee(observer)] { callee.call("__call__"); });
      },
      "tensor"_a, "observer"_a, py::kw_only(), "first"_a);
  module.def(
      "call_unseen",
      [](const Procedure& procedure) {
        const compat::NoInterception unseen;
        procedure();
      },
      "procedure"_a, "Hides its operators from the checks. It must touch no data.");
  module.def("unsharded_weights", &checkpoint::unsharded_weights, "path"_a, ReleaseGil());
}

}  // namespace shoal::python
