#include "shoal/clipping_rule.h"

#include "src/python/bindings/training/bindings.h"

namespace shoal::python {
namespace {

using RuleDims = std::vector<std::optional<std::int64_t>>;
// With C++ integers and vectors here, pybind11 would show these as taking more and returning less.
using PythonDims = Annotated<"collections.abc.Sequence[int | None] | None">;
using PythonInputDims = std::function<PythonDims(py::handle, py::int_)>;
using PythonRowGradients =
    std::function<at::Tensor(py::handle, py::int_, const at::Tensor&, py::int_)>;

void register_python_rule(const std::string& node_name, const PythonInputDims& input_dims,
                          const std::optional<PythonRowGradients>& row_gradients) {
  ClippingRule rule;
  if (input_dims) {
    rule.input_dims = [input_dims](torch::autograd::Node& node, std::int64_t dim) {
      const py::gil_scoped_acquire gil;
      return input_dims(compat::python_node(node), dim)
          .cast<std::optional<RuleDims>>()
          .value_or(RuleDims{});
    };
  }
  if (row_gradients) {
    rule.row_gradients = [row_gradients = *row_gradients](
                             torch::autograd::Node& node, std::size_t input,
                             const at::Tensor& gradient, std::int64_t dim) {
      const py::gil_scoped_acquire gil;
      return row_gradients(compat::python_node(node), input, gradient, dim);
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
