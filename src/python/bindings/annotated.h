#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <cstddef>
#include <utility>

namespace shoal::python {

// A string as a template argument. pybind11 hides its own from older versions of Clang.
template <std::size_t Size>
struct TypeText {
  constexpr TypeText(const char (&literal)[Size]) { std::copy_n(literal, Size, text); }
  char text[Size];
};

// A py::object that signatures, and so the generated stubs, show as `Type`. It accepts anything,
// which leaves the function to say what is wrong. Write each name in `Type` with its module.
template <TypeText Type>
class Annotated : public pybind11::object {
 public:
  using object::object;
  explicit Annotated(object value) : object(std::move(value)) {}

  // NOLINTNEXTLINE(readability-identifier-naming): pybind11 fixes this name.
  static bool check_(handle value) { return static_cast<bool>(value); }
};

// For an argument that really may be anything. A plain py::object would be shown as typing.Any.
using AnyObject = Annotated<"builtins.object">;

}  // namespace shoal::python

template <shoal::python::TypeText Type>
struct pybind11::detail::handle_type_name<shoal::python::Annotated<Type>> {
  // NOLINTNEXTLINE(readability-identifier-naming): pybind11 fixes this name.
  static constexpr auto name = const_name(Type.text);
};
