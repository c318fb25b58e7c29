#include "src/independence/gradient_distance.h"

#include <ATen/ATen.h>

#include <cmath>
#include <limits>

#include "src/clipping/clipped_example.h"

namespace shoal::independence {

void subtract_gradient(const Tensors& from, const Tensors& gradient) {
  for (std::size_t i = 0; i < from.size(); ++i) {
    from[i].sub_(gradient[i]);
  }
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
    absolute = std::hypot(absolute, clipping::norm_of({first[i] - second[i]}));
  }
  return {absolute, absolute == 0 ? 0 : absolute / std::max(first_norm, second_norm)};
}

}  // namespace shoal::independence
