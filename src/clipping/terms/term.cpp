#include "src/clipping/terms/term.h"

#include <ATen/ATen.h>

namespace shoal::clipping {

SumsOfProducts Term::inner_products_with(const Backend& backend, const at::Tensor& direction,
                                         std::int64_t examples) const {
  constexpr std::int64_t kValuesAtOnce = std::int64_t{1} << 20;
  const std::int64_t step = kValuesAtOnce / direction.numel() + 1;
  Tensors sums;
  for (std::int64_t first = 0; first < examples; first += step) {
    const std::int64_t count = std::min(step, examples - first);
    const at::Tensor rows =
        dense(backend, first, count, direction.scalar_type()).reshape({count, 1, -1});
    sums.push_back(backend.sums_of_products(rows, direction.reshape({1, 1, -1}).expand_as(rows)));
  }
  return {at::cat(sums, 1), kRowNormError};
}

}  // namespace shoal::clipping
