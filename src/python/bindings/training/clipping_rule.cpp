#include "shoal/clipping_rule.h"

#include <torch/csrc/autograd/python_cpp_function.h>

#include "src/python/bindings/training/bindings.h"

namespace shoal::python {
namespace {

using RuleDims = std::vector<std::optional<std::int64_t>>;
using PythonInputDims = std::function<std::optional<RuleDims>(py::handle, std::int64_t)>;
using PythonRowGradients =
    std::function<at::Tensor(py::handle, std::size_t, const at::Tensor&, std::int64_t)>;

// For a torch.autograd.Function, this is its `ctx`.
py::object python_node(torch::autograd::Node& node) {
  return py::reinterpret_steal<py::object>(torch::autograd::functionToPyObject(node.getptr()));
}

void register_python_rule(const std::string& node_name, const PythonInputDims& input_dims,
                          const PythonRowGradients& row_gradients) {
  ClippingRule rule;
  if (input_dims) {
    rule.input_dims = [input_dims](torch::autograd::Node& node, std::int64_t dim) {
      const py::gil_scoped_acquire gil;
      return input_dims(python_node(node), dim).value_or(RuleDims{});
    };
  }
  if (row_gradients) {
    rule.row_gradients = [row_gradients](torch::autograd::Node& node, std::size_t input,
                                         const at::Tensor& gradient, std::int64_t dim) {
      const py::gil_scoped_acquire gil;
      return row_gradients(python_node(node), input, gradient, dim);
    };
  }
  register_rule(node_name, std::move(rule));
}

}  // namespace

void bind_clipping_rule(py::module_& module) {
  module.def("register_rule", register_python_rule, py::arg("node_name"), py::kw_only(),
             py::arg("input_dims"), py::arg("row_gradients") = py::none(),
             R"(Puts an operation that shoal does not know on the fast path, for the whole process.

`node_name` is that of its output's grad_fn, such as "ScaleBackward" for a torch.autograd.Function
named Scale. A row is one index of the output's dimension `dim`, which holds the examples.

input_dims(node, dim) gives, for each tensor input, the dimension with the same rows, or None if all
rows share that input. It returns None if the operation mixes the rows of `dim`.

row_gradients(node, input, output_gradient, dim) gives the gradient that each row sends to the
shared input with that number, of shape [rows, *input's shape].)");
}

}  // namespace shoal::python
