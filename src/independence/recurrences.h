#pragma once

#include "src/compat/interception.h"

namespace shoal::independence {

// Fused recurrent operators hide their weights' uses from the graph. Each function returns whether
// `call` is its kind of operator.

// A GPU's cell gets its biases added to its gates beforehand, and is still to be run.
bool move_biases_out_of_cell(compat::OperatorCall& call);
// For lstm() and its like. Within compat::RecurrencesByStep, LibTorch runs them cell by cell.
bool is_recurrent_network(const compat::OperatorCall& call);
// Ends such a call with the same result from shoal's own layers, which are about as fast as fused
// ones, but only suit float32 on a CPU.
bool run_network_by_layer(compat::OperatorCall& call);

}  // namespace shoal::independence
