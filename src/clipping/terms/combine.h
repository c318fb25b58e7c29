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
// cheapest form, and with a view of its term's shape.
std::vector<Use> combine_uses(std::vector<Use> uses, const at::Tensor& parameter,
                              std::int64_t examples, const Backend& backend);

}  // namespace shoal::clipping
