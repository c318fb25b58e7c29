#include "shoal/statistics.h"

#include "shoal/private_statistics.h"
#include "src/python/bindings/pickling.h"
#include "src/python/bindings/training/bindings.h"

namespace shoal::python {
namespace {

constexpr const char* kEvaluateDoc =
    R"(Each metric's Moments over the whole dataset, with every record counted once. Not private.

metrics maps an int64 tensor of at most batch_size dataset indices to a dict of tensors with one row
for each. Gradients are off. Every rank must call this, and gets the same result. With a shard, each
takes the records that it owns.)";

constexpr const char* kPrivateMomentsDoc =
    R"(The mean and deviation of each feature, from one Gaussian release. Every rank must call it.

data has the shape [records], [records, features] or [records, features, ...]; further dimensions,
such as pixels, are pooled. With a shard, it holds the shard's records in local order. It may also
be a function from dataset indices to such rows, with dataset_size and features.

Values are clamped to lower and upper: one number, or one for each feature, chosen without the data.
Give epsilon or noise_multiplier. A ledger gives a total with the training only if adjacency and
unit are those of its plan.)";

using TensorLike = Annotated<"torch.Tensor | numpy.typing.ArrayLike">;
using MaskArgument = Annotated<"torch.Tensor | numpy.typing.ArrayLike | None">;
using DataArgument = Annotated<
    "torch.Tensor | numpy.typing.ArrayLike | "
    "collections.abc.Callable[[torch.Tensor], torch.Tensor]">;
using MetricsArgument =
    py::typing::Callable<Annotated<"collections.abc.Mapping[str, torch.Tensor]">(at::Tensor)>;

// Also from an array or a list, whose floats would otherwise be rounded to float32.
at::Tensor tensor_from(const py::object& values) {
  const py::object torch = py::module_::import("torch");
  return py::isinstance(values, torch.attr("Tensor"))
             ? values.cast<at::Tensor>()
             : torch.attr("from_numpy")(py::module_::import("numpy").attr("array")(values))
                   .cast<at::Tensor>();
}

std::optional<at::Tensor> mask_from(const MaskArgument& mask) {
  return mask.is_none() ? std::nullopt : std::optional(tensor_from(mask));
}

std::vector<double> bounds_from(const TensorLike& bounds) {
  return py::cast(tensor_from(bounds).to(at::kDouble).flatten())
      .attr("tolist")()
      .cast<std::vector<double>>();
}

void bind_moments(py::module_& module) {
  py::class_<Moments>(
      module, "Moments",
      "The exact count, sum, mean and variance of rows, for each feature, in double. Not private.")
      .def(py::init<>())
      .def(
          "add",
          [](Moments& self, const TensorLike& values, const MaskArgument& mask) {
            self.add(tensor_from(values), mask_from(mask));
          },
          "values"_a, "mask"_a = py::none(),
          "Adds the rows of values. With a mask over its leading dimensions, only the true ones.")
      .def("merge", &Moments::merge, "other"_a, "Adds the rows that other has seen.")
      .def(
          "reduce",
          [](const Moments& self, const ProcessGroupArgument& process_group) {
            const World world = world_of(process_group);
            return without_gil([&, own = self] { return own.reduce(world); });
          },
          "process_group"_a = py::none(),
          "Returns the moments of the rows of all ranks. Every rank must call it, rows or not.")
      .def_property_readonly("count", &Moments::count)
      .def("sum", &Moments::sum, "In the shape of one row; 0 without rows.")
      .def("mean", &Moments::mean, "In the shape of one row; NaN without rows.")
      .def("variance", &Moments::variance, py::kw_only(), "correction"_a = 0,
           "Divides by count - correction: 0 for a population, 1 for a sample.")
      .def("stddev", &Moments::stddev, py::kw_only(), "correction"_a = 0,
           "The square root of variance().")
      .def("__repr__", [](const Moments& self) {
        return call_repr("Moments", py::dict("count"_a = self.count(), "mean"_a = self.mean()));
      });
}

std::map<std::string, Moments> evaluate_metrics(const MetricsArgument& metrics,
                                                std::int64_t dataset_size, std::int64_t batch_size,
                                                const ProcessGroupArgument& process_group,
                                                const ShardArgument& shard) {
  const EvaluateOptions options{batch_size, world_of(process_group), shard};
  const auto call = [&](const at::Tensor& indices) {
    const py::gil_scoped_acquire gil;
    const py::object result = metrics(indices);
    if (!py::hasattr(result, "items")) {
      throw py::type_error("metrics must return a dict, such as {'loss': losses}");
    }
    NamedTensors named;
    for (const py::handle item : result.attr("items")()) {
      const auto [name, values] = item.cast<std::pair<py::object, py::object>>();
      named.emplace_back(py::str(name), tensor_from(values));
    }
    return named;
  };
  return without_gil([&] { return evaluate(call, dataset_size, options); });
}

PrivateMoments release_moments(const DataArgument& data, const TensorLike& lower,
                               const TensorLike& upper, double delta, std::optional<double> epsilon,
                               std::optional<double> noise_multiplier, const std::string& adjacency,
                               const std::string& unit, std::optional<std::int64_t> dataset_size,
                               std::optional<std::int64_t> features,
                               std::int64_t physical_batch_size, const KeyArgument& key,
                               const LedgerArgument& ledger,
                               const ProcessGroupArgument& process_group,
                               const ShardArgument& shard, const TimeoutArgument& timeout) {
  const PrivateMomentsOptions options{.lower = bounds_from(lower),
                                      .upper = bounds_from(upper),
                                      .delta = delta,
                                      .epsilon = epsilon,
                                      .noise_multiplier = noise_multiplier,
                                      .adjacency = parse_adjacency(adjacency),
                                      .unit = unit,
                                      .physical_batch_size = physical_batch_size,
                                      .key = key,
                                      .ledger = ledger,
                                      .process_group = world_of(process_group),
                                      .shard = shard,
                                      .timeout = seconds_of(timeout)};
  const bool is_function = py::isinstance<py::function>(data);
  if (dataset_size.has_value() != is_function || features.has_value() != is_function) {
    throw py::value_error("give dataset_size and features if data is a function, and only then");
  }
  if (is_function) {
    const LossFunction rows = tensor_function_of(data);
    return without_gil([&] { return private_moments(rows, *dataset_size, *features, options); });
  }
  const at::Tensor tensor = tensor_from(data);
  return without_gil([&] { return private_moments(tensor, options); });
}

void bind_private_moments(py::module_& module) {
  py::class_<PrivateMoments>(module, "PrivateMoments", "What private_moments() returns.")
      .def_readonly("mean", &PrivateMoments::mean, "For each feature, within its bounds.")
      .def_readonly("stddev", &PrivateMoments::stddev,
                    "Never smaller than the noise can resolve, so it is safe to divide by.")
      .def_readonly("report", &PrivateMoments::report)
      .def(pickled_as(&PrivateMoments::mean, &PrivateMoments::stddev, &PrivateMoments::report));
  const PrivateMomentsOptions defaults;
  module.def("private_moments", &release_moments, "data"_a, py::kw_only(), "lower"_a, "upper"_a,
             "delta"_a, "epsilon"_a = py::none(), "noise_multiplier"_a = py::none(),
             "adjacency"_a = std::string(name_of(defaults.adjacency)), "unit"_a = defaults.unit,
             "dataset_size"_a = py::none(), "features"_a = py::none(),
             "physical_batch_size"_a = defaults.physical_batch_size, "key"_a = py::none(),
             "ledger"_a = py::none(), "process_group"_a = py::none(), "shard"_a = py::none(),
             "timeout"_a = py::none(), kPrivateMomentsDoc);
}

}  // namespace

void bind_statistics(py::module_& module) {
  bind_moments(module);
  bind_private_moments(module);
  module.def("evaluate", &evaluate_metrics, "metrics"_a, "dataset_size"_a, py::kw_only(),
             "batch_size"_a = EvaluateOptions{}.batch_size, "process_group"_a = py::none(),
             "shard"_a = py::none(), kEvaluateDoc);
  module.def(
      "padded_batches",
      [](const Shard& shard, std::int64_t batch_size) {
        const PaddedBatches padded = padded_batches(shard, batch_size);
        return std::pair(padded.indices, padded.mask);
      },
      "shard"_a, "batch_size"_a,
      "(indices, mask), each with one row for each batch and the same shape on every rank. The "
      "mask is true for real records. Not for private training.");
  module.def(
      "gather_rows",
      [](const TensorLike& values, const TensorLike& indices, const MaskArgument& mask,
         const ProcessGroupArgument& process_group) {
        return without_gil(
            [rows = tensor_from(values), records = tensor_from(indices), real = mask_from(mask),
             world = world_of(process_group)] { return gather_rows(rows, records, real, world); });
      },
      "values"_a, "indices"_a, "mask"_a = py::none(), py::kw_only(), "process_group"_a = py::none(),
      "The real rows of all ranks in dataset order, on every rank. indices and mask have the "
      "shape of the leading dimensions of values. A record that comes twice raises ValueError.");
}

}  // namespace shoal::python
