#pragma once

#include <functional>
#include <vector>

#include "src/clipping/graph/trace.h"
#include "src/clipping/kept_memory.h"
#include "src/clipping/part.h"
#include "src/compat/rewiring.h"
#include "src/compat/stream_order.h"

namespace shoal::clipping {

// Follows gradients through custom autograd functions.
class Witness {
 public:
  virtual ~Witness() = default;
  // Runs the pass. Throws Unsupported unless it bears every guess out.
  virtual void backward(compat::Rewiring& rewiring, const at::Tensor& losses,
                        const std::vector<Guess>& guesses, const Slots& slots) = 0;
};

// What a backward pass for examples' gradients works with.
struct BackwardPass {
  const Slots& slots;
  const Backend& backend;
  KeptMemory& kept;
  compat::StreamOrder& streams;
  Witness& witness;
  std::function<std::size_t(std::size_t slot)> group_of;
  // Gets each part as soon as it is whole, while its tensors are still in the cache.
  std::function<void(Part)> take;
};

// Every example's gradient, from one backward pass that computes no weight gradient. Uses up the
// graph. `trace` is that of `losses`.
void find_example_gradients(const at::Tensor& losses, const Trace& trace, const BackwardPass& pass);

}  // namespace shoal::clipping
