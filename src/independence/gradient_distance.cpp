#include "src/independence/gradient_distance.h"

#include <ATen/ATen.h>

#include <cmath>
#include <limits>

#include "src/clipping/backends/choice.h"

namespace shoal::independence {

double gradient_norm(const Tensors& gradient) {
  const auto squared_norm = [&](bool in_double) {
    Tensors squares;
    for (const at::Tensor& part : gradient) {
      if (part.defined()) {
        squares.push_back(
            clipping::plain_backend(part.device())
                .squared_row_norms((in_double ? part.to(at::kDouble) : part).unsqueeze(0)));
      }
    }
    return squares.empty() ? 0 : at::cat(squares).sum().item<double>();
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

}  // namespace shoal::independence
