#pragma once

#include "src/python/bindings/privacy/bindings.h"

// Every class defines __reduce__: without it, pickle's protocols 0 and 1 end the process.
namespace shoal::python {

using Reduced = py::typing::Tuple<AnyObject, py::ellipsis>;

// The __reduce__ of a class that has py::pickle.
inline Reduced reduced_through_state(const py::handle self) {
  return Reduced(py::make_tuple(py::module_::import("copyreg").attr("__newobj__"),
                                py::make_tuple(py::type::of(self)), self.attr("__getstate__")()));
}

// The __reduce__ of a class that must not be pickled or copied.
inline auto refusal_to_pickle(const char* reason) {
  return [reason](const py::handle /*self*/) -> Reduced { throw py::type_error(reason); };
}

}  // namespace shoal::python
