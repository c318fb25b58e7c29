#pragma once

#include <memory>

#include "src/python/bindings/common.h"
#include "src/python/bindings/training/libraries.h"

namespace shoal::python {

// A Python object whose methods are called, and which may be dropped, without the GIL.
class Callee {
 public:
  explicit Callee(const py::object& object)
      : object_(new py::object(object), [](const py::object* held) {
          const py::gil_scoped_acquire gil;
          delete held;
        }) {}

  template <typename Result = void, typename... Arguments>
  Result call(const char* method, const Arguments&... arguments) const {
    const py::gil_scoped_acquire gil;
    // A backward pass that fails leaves Python's error set, and the clean-up still calls Python.
    const py::error_scope pending_error;
    return object_->attr(method)(arguments...).template cast<Result>();
  }

 private:
  std::shared_ptr<const py::object> object_;
};

}  // namespace shoal::python
