#pragma once

// One layer and direction of a recurrent network, in float32 on the CPU. LibTorch's fused form
// keeps the gradients of the gates to itself, and its other form makes a dozen nodes for each time.
//
// Here the weights enter by two nodes of their own, which stand for the gates' linear maps over all
// times. They compute nothing, but get the gates' gradients, so they are clipped like any product.

#include <vector>

#include "src/clipping/backends/cpu/kernels/cells.h"
#include "src/clipping/types.h"

namespace shoal::clipping {

// Its inputs are a weight and a bias, and it saves the rows that the weight multiplies.
inline constexpr const char* kGatesNodeName = "RecurrentGatesBackward";
// Its inputs are the rows, the first state and memory, and the two results of the above. Its
// results are the rows, and the last state and memory.
inline constexpr const char* kRecurrenceNodeName = "RecurrenceBackward";

// Rows are packed: first those of time 0, one for each sequence that long, then those of time 1.
using BatchSizes = std::vector<std::int64_t>;
const BatchSizes& batch_sizes_of(Node recurrence);

struct RecurrentLayer {
  Cell cell;
  bool is_reversed;
  at::Tensor input_weight;
  at::Tensor state_weight;
  // Both may be undefined.
  at::Tensor input_bias;
  at::Tensor state_bias;
};

struct Recurred {
  at::Tensor rows;
  at::Tensor state;
  // Only an LSTM has it.
  at::Tensor memory;
};
Recurred run_layer(const RecurrentLayer& layer, const BatchSizes& batch_sizes,
                   const Recurred& start);

}  // namespace shoal::clipping
