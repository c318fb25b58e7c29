#pragma once

#include "src/independence/trial.h"
#include "src/model/slot.h"

namespace shoal::clipping {

// Whether the graph's per-example gradients, each with a weight of its own, add up to autograd's
// gradient of the losses with those weights. A row given to the wrong example breaks that.
bool graph_matches_autograd(const Trial& trial, const at::Tensor& indices, const Slots& slots);

}  // namespace shoal::clipping
