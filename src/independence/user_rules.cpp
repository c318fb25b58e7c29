#include "src/independence/user_rules.h"

#include <ATen/ATen.h>

#include "src/clipping/example_gradients.h"
#include "src/compat/full_precision.h"

namespace shoal::independence {

Task<bool> graph_matches_autograd(Trial& trial, at::Tensor indices, const model::Slots& slots) {
  at::Tensor weights = at::linspace(1, 2, indices.numel(), at::kDouble);
  weights.slice(0, 1, std::nullopt, 2).neg_();
  Tensors from_graph(slots.size());
  const auto add_from_graph = [&](const at::Tensor& losses) {
    clipping::KeptMemory kept;
    const auto parts =
        clipping::example_gradients(losses, clipping::trace_layouts(losses, slots), slots, kept);
    const compat::FullPrecision full_precision;
    for (const auto& [slot, use, norms] : parts) {
      const at::Tensor& parameter = slots[slot].parameter;
      at::Tensor& sum = from_graph[slot];
      if (!sum.defined()) {
        sum =
            at::zeros(parameter.sizes(), parameter.options().dtype(clipping::wide_type(parameter)));
      }
      use.term->add_weighted(use.view.of(sum), weights.to(sum.options()));
    }
  };
  co_await trial.call(indices, Trial::Draws::same, add_from_graph);
  const auto same_weights = [&](const at::Tensor&) { return weights; };
  const Measurement expected = co_await trial.measure(indices, same_weights);
  co_return distance_between(from_graph, expected.gradient).relative <=
      (expected.coarse ? 3e-2 : 1e-4);
}

}  // namespace shoal::independence
