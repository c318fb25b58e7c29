#pragma once

#include <pybind11/pybind11.h>

#include <exception>
#include <stdexcept>
#include <utility>

#include "privacy/base/text.h"
#include "shoal/privacy/errors.h"
#include "src/python/bindings/annotated.h"

// What both extension modules share. Their stubs are generated from their signatures, so give each
// argument a name and a type, and bind a class before any function that takes or returns it.
namespace shoal::python {

namespace py = pybind11;
using py::literals::operator""_a;

// Add `ReleaseGil()` to a `def` whose function takes long and touches no Python object.
using ReleaseGil = py::call_guard<py::gil_scoped_release>;

// The same for one part of a function.
template <typename Function>
auto without_gil(Function&& function) {
  const py::gil_scoped_release released;
  return std::forward<Function>(function)();
}

// "Name(a=1, b='x')".
inline py::str call_repr(const char* name, const py::dict& arguments) {
  py::list parts;
  for (const auto& [key, value] : arguments) {
    parts.append(py::str("{}={!r}").format(key, value));
  }
  return py::str("{}({})").format(name, py::str(", ").attr("join")(parts));
}

// A message may quote a path or a damaged file, which may hold escape codes or not be UTF-8.
inline py::object message_of(const std::exception& error) {
  return py::str(detail::printable_lines(error.what()));
}

// Sets the Python error to the class `name` of shoal/_errors.py.
inline void set_shoal_error(const char* name, const std::exception& error) {
  py::set_error(py::module_::import("shoal._errors").attr(name), message_of(error));
}

inline void translate_privacy_errors(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const PrivacyError& error) {
    set_shoal_error("PrivacyError", error);
  } catch (const FileError& error) {
    set_shoal_error("FileError", error);
  } catch (const std::invalid_argument& error) {
    py::set_error(PyExc_ValueError, message_of(error));
  }
}

}  // namespace shoal::python
