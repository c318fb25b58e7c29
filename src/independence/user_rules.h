#pragma once

#include "src/independence/trial.h"
#include "src/model/parameters.h"

namespace shoal::independence {

// Whether the graph's per-example gradients, each with a weight of its own, add up to autograd's
// gradient of the losses with those weights. A row given to the wrong example breaks that.
Task<bool> graph_matches_autograd(Trial& trial, at::Tensor indices,
                                  const model::Parameters& parameters);

}  // namespace shoal::independence
