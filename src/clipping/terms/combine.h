#pragma once

#include <vector>

#include "src/clipping/graph/view.h"
#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// The gradients from one use of a part of a parameter.
struct Use {
  View view;
  TermPtr term;
};

// The same gradients as uses that do not overlap, so that their squared norms add up, each in its
// cheapest form, and with a view of its term's shape. Only with `may_wait` can that be a
// LateConvolution.
std::vector<Use> combine_uses(std::vector<Use> uses, const at::Tensor& parameter,
                              std::int64_t examples, const Backend& backend, bool may_wait);

}  // namespace shoal::clipping
