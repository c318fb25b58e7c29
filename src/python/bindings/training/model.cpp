#include "src/python/bindings/training/bindings.h"
#include "src/python/bindings/training/callee.h"

namespace shoal::python {

at::Device device_of(const py::object& device) {
  return py::module_::import("torch").attr("device")(device).cast<at::Device>();
}

Model model_of(const py::object& model) {
  const Callee view(py::module_::import("shoal._model").attr("view_of")(model));
  Model result(view.call<NamedTensors>("parameters"));
  result.buffers = [view] { return view.call<NamedTensors>("buffers"); };
  result.batch_coupled_layers = [view] {
    return view.call<std::vector<std::string>>("batch_coupled_layers");
  };
  result.other_state = [view] { return view.call<NamedTensors>("other_state"); };
  result.is_cache = [view](const std::string& name) { return view.call<bool>("is_cache", name); };
  result.current_line = [view] { return view.call<std::string>("current_line"); };
  result.is_in_gradient_scaler = [view] { return view.call<bool>("is_in_gradient_scaler"); };
  result.new_parameters = [view] { return view.call<std::vector<std::string>>("new_parameters"); };
  result.seed_host_state = [view](const std::vector<std::uint32_t>& seed) {
    view.call("seed_host_state", seed);
  };
  result.save_host_state = [view]() -> std::function<void()> {
    const py::gil_scoped_acquire gil;
    return
        [restore = Callee(view.call<py::object>("save_host_state"))] { restore.call("__call__"); };
  };
  return result;
}

LossFunction tensor_function_of(const py::function& function) {
  return [callee = Callee(function)](const at::Tensor& indices) {
    const py::gil_scoped_acquire gil;
    const auto result = callee.call<py::object>("__call__", indices);
    if (!py::isinstance(result, py::module_::import("torch").attr("Tensor"))) {
      throw py::type_error(
          "the function must return a tensor with one entry for each index that it is given, but "
          "it returned a " +
          py::type::of(result).attr("__name__").cast<std::string>());
    }
    return result.cast<at::Tensor>();
  };
}

Optimizer optimizer_of(const py::object& view) {
  Optimizer result;
  if (view.is_none()) {
    return result;
  }
  const Callee callee(view);
  result.parameters = [callee] { return callee.call<std::vector<at::Tensor>>("parameters"); };
  result.step = [callee] { callee.call("step"); };
  result.save_state = [callee] {
    auto [tensors, json] = callee.call<std::pair<NamedTensors, std::string>>("save_state");
    return SavedState{std::move(tensors), std::move(json)};
  };
  result.load_state = [callee](const SavedState& state) {
    callee.call("load_state", state.tensors, state.json);
  };
  result.reevaluates_loss = callee.call<bool>("reevaluates_loss");
  return result;
}

}  // namespace shoal::python
