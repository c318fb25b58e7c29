#include "src/clipping/streamed_example.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "src/clipping/clipped_example.h"
#include "src/compat/device.h"
#include "src/compat/full_precision.h"

namespace shoal::clipping {

double add_streamed_example(const at::Tensor& loss, const Slots& slots, const Bounds& bounds,
                            const model::Sum& sum) {
  const Tensors parameters = model::parameters_of(slots);
  const at::Tensor one = at::ones_like(loss);
  // By slot. If a gradient comes in pieces, the sum of their norms bounds its own.
  std::vector<double> allowed(slots.size());
  compat::stream_gradients(
      loss, one, parameters, /*keep_graph=*/true,
      [&](std::size_t slot, const at::Tensor& piece) { allowed[slot] += norm_of({piece}); });

  std::vector<double> norms(bounds.groups());
  double norm = 0;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    norms[bounds.group_of(slot)] = std::hypot(norms[bounds.group_of(slot)], allowed[slot]);
    norm = std::hypot(norm, allowed[slot]);
  }
  if (!std::isfinite(norm)) {
    return NAN;
  }
  const at::Tensor of_groups = at::tensor(norms, at::kDouble).unsqueeze(1).to(sum.device());
  const std::vector<double> factors =
      compat::HostTransfer().add(bounds.factors(of_groups)).values();

  const auto add = [&](std::size_t slot, const at::Tensor& piece) {
    const compat::FullPrecision full_precision;
    const double size = norm_of({piece});
    if (!std::isfinite(size) || size == 0) {
      return;
    }
    const double taken = std::min(size, allowed[slot]);
    allowed[slot] -= taken;
    const double factor = factors[bounds.group_of(slot)] * (taken / size);
    const at::Tensor target = slots[slot].view_of(sum.window(slots[slot].window));
    target.add_(factor < kSmallestInFloat ? piece.to(at::kDouble) : piece, factor);
  };
  compat::stream_gradients(loss, one, parameters, /*keep_graph=*/false, add);
  sum.close_window();
  bounds.add_votes({norm}, sum.flat());
  return norm;
}

}  // namespace shoal::clipping
