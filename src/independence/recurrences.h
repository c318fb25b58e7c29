#pragma once

#include "src/compat/interception.h"

namespace shoal::independence {

// A GPU's fused recurrent operators hide their weights' uses from the graph. Each function returns
// whether `call` is its kind of operator.

// A cell gets its biases added to its gates beforehand, and is still to be run.
bool move_biases_out_of_cell(compat::OperatorCall& call);
// A whole network's call is ended, with the same result from one cell after another.
bool run_network_by_step(compat::OperatorCall& call);

}  // namespace shoal::independence
