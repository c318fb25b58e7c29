#include "src/clipping/clipped_example.h"

#include <ATen/ATen.h>

#include <cmath>

#include "src/clipping/backends/choice.h"
#include "src/compat/device.h"
#include "src/compat/full_precision.h"

namespace shoal::clipping {

double add_clipped_example(const std::vector<Part>& parts, const GradientOfPart& gradient,
                           at::ScalarType type, const Bounds& bounds, const Backend& backend,
                           const model::Sum& sum) {
  const compat::FullPrecision full_precision;
  NormTally tally(backend, bounds.groups(), /*examples=*/1, sum.device());
  for (const Part& part : parts) {
    tally.set_group(part.group);
    tally.add_rows(gradient(part, type).unsqueeze(0));
  }
  const at::Tensor squares = tally.totals()[0];
  compat::HostTransfer transfer;
  const auto factors_to_come = transfer.add(bounds.factors(squares.sqrt()));
  const double total = transfer.add(squares.sum()).values()[0];
  const bool fits_float =
      total <= kLargestInFloat && bounds.smallest() * bounds.smallest() >= kSmallestInFloat;
  if (!fits_float && type != at::kDouble) {
    return add_clipped_example(parts, gradient, at::kDouble, bounds, backend, sum);
  }
  const double norm = std::sqrt(total);
  if (!std::isfinite(norm)) {
    return NAN;
  }
  const std::vector<double> factors = factors_to_come.values();
  for (const Part& part : parts) {
    part.add_to(sum.window(part.window), gradient(part, type), factors[part.group]);
  }
  sum.close_window();
  bounds.add_votes({norm}, sum.flat());
  return norm;
}

double norm_of(const Tensors& tensors) {
  const auto squared_norm = [&](bool in_double) {
    Tensors squares;
    for (const at::Tensor& part : tensors) {
      if (part.defined()) {
        squares.push_back(
            plain_backend(part.device())
                .squared_row_norms((in_double ? part.to(at::kDouble) : part).unsqueeze(0)));
      }
    }
    return squares.empty() ? 0 : at::cat(squares).sum().item<double>();
  };
  const double quick = squared_norm(false);
  const bool in_range = quick > kSmallestInFloat && quick < kLargestInFloat;
  return std::sqrt(in_range ? quick : squared_norm(true));
}

}  // namespace shoal::clipping
