#pragma once

#include <pybind11/typing.h>

#include <cstddef>
#include <string>

#include "src/python/bindings/common.h"

namespace shoal::python {

using Reduced = py::typing::Tuple<AnyObject, py::ellipsis>;

// `.def(pickled_as(&T::a, &T::b))` lets a plain struct be pickled and copied. Name all its fields.
template <typename Struct, typename... Fields>
auto pickled_as(Fields Struct::*... fields) {
  return py::pickle([=](const Struct& self) { return py::tuple(py::make_tuple(self.*fields...)); },
                    [=](const py::tuple& state) {
                      Struct value;
                      std::size_t next = 0;
                      ((value.*fields = state[next++].template cast<Fields>()), ...);
                      return value;
                    });
}

// The __reduce__ of a class that must not be pickled or copied.
inline auto refusal_to_pickle(const std::string& reason) {
  return [reason](const py::handle /*self*/) -> Reduced { throw py::type_error(reason); };
}

// Gives each class of a finished module a __reduce__. Without one, pickle's protocols 0 and 1 end
// the process.
inline void complete_pickling(const py::module_& module) {
  const auto through_state = [](const py::handle self) {
    return Reduced(py::make_tuple(py::module_::import("copyreg").attr("__newobj__"),
                                  py::make_tuple(py::type::of(self)), self.attr("__getstate__")()));
  };
  for (const auto& [name, type] : py::dict(module.attr("__dict__"))) {
    if (!py::isinstance<py::type>(type) || type.attr("__dict__").contains("__reduce__")) {
      continue;
    }
    const auto define = [&type = type](auto reduce) {
      type.attr("__reduce__") =
          py::cpp_function(std::move(reduce), py::name("__reduce__"), py::is_method(type));
    };
    if (py::hasattr(type, "__setstate__")) {
      define(through_state);
    } else {
      define(refusal_to_pickle(name.cast<std::string>() + " objects cannot be pickled or copied"));
    }
  }
}

}  // namespace shoal::python
