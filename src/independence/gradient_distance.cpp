#include "src/independence/gradient_distance.h"

#include <ATen/ATen.h>

#include <cmath>
#include <limits>

#include "src/clipping/clipped_example.h"

namespace shoal::independence {

Tensors gradient_difference(Tensors first, const Tensors& second) {
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (second[i].defined()) {
      first[i] = first[i].defined() ? first[i] - second[i] : -second[i];
    }
  }
  return first;
}

Distance distance_between(const Tensors& first, const Tensors& second) {
  const double first_norm = clipping::norm_of(first);
  const double second_norm = clipping::norm_of(second);
  if (!std::isfinite(first_norm) || !std::isfinite(second_norm)) {
    const bool alike = std::isfinite(first_norm) == std::isfinite(second_norm);
    const double apart = alike ? 0 : std::numeric_limits<double>::infinity();
    return {apart, apart};
  }
  double absolute = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    absolute =
        std::hypot(absolute, clipping::norm_of(gradient_difference({first[i]}, {second[i]})));
  }
  return {absolute, absolute == 0 ? 0 : absolute / std::max(first_norm, second_norm)};
}

}  // namespace shoal::independence
