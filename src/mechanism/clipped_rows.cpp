#include "src/mechanism/clipped_rows.h"

#include <ATen/ATen.h>

#include <limits>
#include <nlohmann/json.hpp>

namespace shoal::detail {

// Sums in double, so that no row exceeds the bound by more than the sum's own rounding.
void add_clipped_rows(const at::Tensor& rows, double clip_norm, const at::Tensor& sum) {
  at::Tensor wide = rows.detach().to(sum.device(), at::kDouble, false, /*copy=*/true);
  wide.masked_fill_(wide.isfinite().all(1, /*keepdim=*/true).logical_not(), 0);
  // Relative to its largest entry, a row's squares neither overflow nor vanish.
  const at::Tensor largest = wide.abs().amax(1).clamp_min(std::numeric_limits<double>::min());
  wide.div_(largest.unsqueeze(1));
  const at::Tensor weights = at::minimum(largest, clip_norm / at::linalg_vector_norm(wide, 2, 1));
  sum.add_(at::mv(wide.t(), weights));
}

std::string describe_row_clipping(double clip_norm) {
  return "flat, norm " + nlohmann::json(clip_norm).dump();
}

}  // namespace shoal::detail
