#include "src/independence/user_rules.h"

#include <ATen/ATen.h>

#include "src/clipping/example_gradients.h"
#include "src/compat/full_precision.h"

namespace shoal::clipping {

bool graph_matches_autograd(const Trial& trial, const at::Tensor& indices, const Slots& slots) {
  at::Tensor weights = at::linspace(1, 2, indices.numel(), at::kDouble);
  weights.slice(0, 1, std::nullopt, 2).neg_();
  Tensors from_graph(slots.size());
  trial.call(indices, Trial::Draws::same, [&](const at::Tensor& losses) {
    const auto parts = example_gradients(losses, trace_layouts(losses, slots), slots);
    const FullPrecision full_precision;
    for (const auto& [slot, use, norms] : parts) {
      const at::Tensor& parameter = slots[slot].parameter;
      at::Tensor& sum = from_graph[slot];
      if (!sum.defined()) {
        sum = at::zeros(parameter.sizes(), parameter.options().dtype(wide_type(parameter)));
      }
      use.term->add_weighted(use.view.of(sum), weights.to(sum.options()));
    }
  });
  const Measurement expected = trial.measure(indices, [&](const at::Tensor&) { return weights; });
  return distance_between(from_graph, expected.gradient).relative <=
         (expected.coarse ? 3e-2 : 1e-4);
}

}  // namespace shoal::clipping
