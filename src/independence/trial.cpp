#include "src/independence/trial.h"

#include <ATen/ATen.h>
#include <c10/util/hash.h>

#include <cmath>
#include <limits>

#include "src/clipping/terms/term.h"

namespace shoal::clipping {
namespace {

at::Tensor plain_values(const at::Tensor& losses) {
  return losses.detach().to(at::kCPU, at::kDouble, /*non_blocking=*/false, /*copy=*/true);
}

void describe_graph(const at::Tensor& losses, Measurement& measurement) {
  measurement.coarse = !losses.is_cpu();
  if (!losses.requires_grad()) {
    return;
  }
  for (const NodePtr& node : nodes_below(edge_of(losses).function)) {
    const Node& operation = *node;
    measurement.graph = c10::hash_combine(measurement.graph, typeid(operation).hash_code());
    for (std::uint32_t output = 0; output < node->num_inputs(); ++output) {
      const auto& metadata = node->input_metadata(output);
      if (metadata.was_default_constructed() || metadata.is_nested_tensor()) {
        continue;
      }
      measurement.coarse |= metadata.dtype().itemsize() < sizeof(float);
      for (const std::int64_t size : shape_of(Edge(node, output))) {
        measurement.graph = c10::hash_combine(measurement.graph, size);
      }
    }
  }
}

}  // namespace

double gradient_norm(const Tensors& gradient) {
  const auto squared_norm = [&](bool in_double) {
    SquaredNorms total;
    for (const at::Tensor& part : gradient) {
      if (!part.defined()) {
        continue;
      }
      total.add({squared_row_norms((in_double ? part.to(at::kDouble) : part).unsqueeze(0))});
    }
    return total.value.defined() ? total.value.item<double>() : 0;
  };
  const double quick = squared_norm(false);
  const bool in_range = quick > 1e-20 && quick < 1e30;
  return std::sqrt(in_range ? quick : squared_norm(true));
}

Tensors gradient_difference(Tensors first, const Tensors& second) {
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (second[i].defined()) {
      first[i] = first[i].defined() ? first[i] - second[i] : -second[i];
    }
  }
  return first;
}

Distance distance_between(const Tensors& first, const Tensors& second) {
  const double first_norm = gradient_norm(first);
  const double second_norm = gradient_norm(second);
  if (!std::isfinite(first_norm) || !std::isfinite(second_norm)) {
    const bool alike = std::isfinite(first_norm) == std::isfinite(second_norm);
    const double apart = alike ? 0 : std::numeric_limits<double>::infinity();
    return {apart, apart};
  }
  double absolute = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    absolute = std::hypot(absolute, gradient_norm(gradient_difference({first[i]}, {second[i]})));
  }
  return {absolute, absolute == 0 ? 0 : absolute / std::max(first_norm, second_norm)};
}

at::Tensor Trial::losses(const at::Tensor& indices, Draws draws) const {
  at::Tensor values;
  call(indices, draws, [&](const at::Tensor& losses) { values = plain_values(losses); });
  return values;
}

Measurement Trial::measure(const at::Tensor& indices, const Weigh& weigh) const {
  Measurement measurement;
  call(indices, Draws::same, [&](const at::Tensor& losses) {
    measurement.losses = plain_values(losses);
    describe_graph(losses, measurement);
    measurement.gradient = parameter_gradients(losses, weigh(measurement.losses), parameters);
  });
  for (at::Tensor& part : measurement.gradient) {
    if (part.defined()) {
      part = part.to_dense();
    }
  }
  return measurement;
}

Measurement Trial::measure(const at::Tensor& indices, std::int64_t position) const {
  Measurement measurement = measure(indices, [position](const at::Tensor& losses) {
    const at::Tensor weights = at::zeros_like(losses);
    weights[position].fill_(1);
    return weights;
  });
  measurement.losses = measurement.losses[position];
  return measurement;
}

}  // namespace shoal::clipping
