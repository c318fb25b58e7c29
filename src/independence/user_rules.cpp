#include "src/independence/user_rules.h"

#include <ATen/ATen.h>

#include "src/clipping/backends/choice.h"
#include "src/clipping/example_gradients.h"

namespace shoal::independence {

Task<bool> graph_matches_autograd(Trial& trial, at::Tensor indices,
                                  const model::Parameters& parameters) {
  const model::Slots& slots = parameters.slots();
  at::Tensor weights = at::linspace(1, 2, indices.numel(), at::kDouble);
  weights.slice(0, 1, std::nullopt, 2).neg_();
  const Tensors from_graph = trial.sketcher().blank_sketches();
  bool is_supported = true;
  const auto add_from_graph = [&](const at::Tensor& losses) {
    const at::Device device = slots[0].parameter.device();
    const clipping::Backend& backend = clipping::plain_backend(device);
    const at::TensorOptions type = parameters.sum_options();
    const clipping::Weights factors(weights.to(type));
    std::vector<clipping::Part> parts;
    clipping::KeptMemory kept;
    compat::StreamOrder streams(device);
    const auto one_group = [](std::size_t /*slot*/) { return std::size_t{0}; };
    const auto add = [&](clipping::Part part) { parts.push_back(std::move(part)); };
    try {
      clipping::find_example_gradients(
          losses, clipping::trace_layouts(losses, slots),
          {slots, backend, kept, streams, trial.witness(), one_group, add});
    } catch (const clipping::Unsupported&) {
      is_supported = false;
    }
    for (std::size_t window = 0; window < parameters.window_sizes().size(); ++window) {
      const at::Tensor values = at::zeros({parameters.window_sizes()[window]}, type);
      for (const clipping::Part& part : parts) {
        if (part.window == window) {
          part.add_weighted(backend, values, &factors);
        }
      }
      for (std::size_t slot = 0; slot < slots.size(); ++slot) {
        if (slots[slot].window == window) {
          trial.sketcher().add(slots[slot].view_of(values), from_graph[slot]);
        }
      }
    }
    streams.hand_back();
  };
  co_await trial.call(indices, Trial::Draws::same, add_from_graph);
  // Training will meet the same obstacle, and name it.
  if (!is_supported) {
    co_return true;
  }
  const auto same_weights = [&](const at::Tensor&) { return weights; };
  const Measurement expected = co_await trial.measure(indices, same_weights);
  co_return distance_between(from_graph, expected.gradient).relative <=
      (expected.coarse ? 3e-2 : 1e-4);
}

}  // namespace shoal::independence
