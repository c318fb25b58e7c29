#pragma once

#include <pybind11/pybind11.h>

#include <cstddef>

namespace shoal::python {

// `.def(pickled_as(&T::a, &T::b))` lets a plain struct be pickled and copied. Name all its fields.
template <typename Struct, typename... Fields>
auto pickled_as(Fields Struct::*... fields) {
  return pybind11::pickle(
      [=](const Struct& self) { return pybind11::tuple(pybind11::make_tuple(self.*fields...)); },
      [=](const pybind11::tuple& state) {
        Struct value;
        std::size_t next = 0;
        ((value.*fields = state[next++].template cast<Fields>()), ...);
        return value;
      });
}

}  // namespace shoal::python
