#include <new>

#include "src/python/bindings/pickling.h"
#include "src/python/bindings/training/bindings.h"

namespace shoal::python {
namespace {

// NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes this signature.
void translate_training_errors(std::exception_ptr thrown) {
  try {
    translate_privacy_errors(thrown);
  } catch (const DistributedError& error) {
    set_shoal_error("DistributedError", error);
  } catch (const std::logic_error&) {
    throw;  // pybind11 knows these better than torch does.
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const py::builtin_exception&) {
    throw;
  } catch (const py::error_already_set&) {
    throw;
  } catch (...) {
    compat::set_python_error(thrown);
  }
}

}  // namespace

// NOLINTNEXTLINE(clang-diagnostic-reserved-identifier): the macro pastes the name after a prefix.
PYBIND11_MODULE(_training, module) {
  py::module_::import("shoal._privacy");
  py::register_local_exception_translator(translate_training_errors);

  bind_world(module);
  bind_partition(module);
  bind_engine(module);
  bind_clipping_rule(module);
  bind_mechanism(module);
  bind_statistics(module);
  bind_federated(module);
  bind_canaries(module);
  bind_signals(module);
  bind_provenance(module);
  bind_sharding(module);
  complete_pickling(module);
}

}  // namespace shoal::python
