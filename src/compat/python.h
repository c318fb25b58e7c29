#pragma once

// What the bindings need of libtorch_python. Only they include this, as it needs Python's headers.

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_cpp_function.h>
#include <torch/csrc/utils/pybind.h>

#include <exception>
#include <string>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

namespace shoal::compat {

// Sets the Python error as torch would. That restores what a hook raised in a backward pass.
inline void set_python_error(const std::exception_ptr& thrown) {
  torch::translate_exception_to_python(thrown);
}

// For a torch.autograd.Function, this is its `ctx`.
inline pybind11::object python_node(torch::autograd::Node& node) {
  return pybind11::reinterpret_steal<pybind11::object>(
      torch::autograd::functionToPyObject(node.getptr()));
}

inline c10::intrusive_ptr<c10d::ProcessGroup> process_group_named(const std::string& name) {
  return c10d::resolve_process_group(name);
}

}  // namespace shoal::compat
