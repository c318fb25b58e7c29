#include "privacy/sampling/launcher.h"
#include "src/python/bindings/pickling.h"
#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {
namespace {

void forward_warnings_to_python() {
  set_warning_handler([](const PrivacyWarning& warning) {
    const py::gil_scoped_acquire gil;
    py::module_::import("shoal._errors").attr("warn")(message_of(warning));
  });
  // A destructor may warn after the interpreter is gone.
  py::module_::import("atexit").attr("register")(py::cpp_function([] { set_warning_handler({}); }));
}

}  // namespace

void default_to_process_group(std::optional<int>& rank, std::optional<int>& world_size) {
  const py::object distributed =
      py::module_::import("sys").attr("modules").attr("get")("torch.distributed");
  if (distributed.is_none() || !distributed.attr("is_available")().cast<bool>() ||
      !distributed.attr("is_initialized")().cast<bool>()) {
    return;
  }
  rank = rank.value_or(distributed.attr("get_rank")().cast<int>());
  world_size = world_size.value_or(distributed.attr("get_world_size")().cast<int>());
}

// NOLINTNEXTLINE(clang-diagnostic-reserved-identifier): the macro pastes the name after a prefix.
PYBIND11_MODULE(_privacy, module) {
  py::register_local_exception_translator(translate_privacy_errors);
  forward_warnings_to_python();
  module.attr("version") = SHOAL_PACKAGE_VERSION;
  module.attr("built_for_torch") = SHOAL_BUILT_FOR_TORCH;
  module.def("launcher_world_size", [] { return detail::launcher_placement().world_size; });

  bind_sampling(module);
  bind_noise(module);
  bind_sampler(module);
  bind_accounting(module);
  bind_report(module, bind_plan(module));
  bind_ledger(module);
  bind_shard(module);
  bind_audit(module);
  complete_pickling(module);
}

}  // namespace shoal::python
