#pragma once

#include <memory>
#include <optional>

#include "src/compat/interception.h"

namespace shoal::independence {

// While it lives, each element of a dropout mask on the CPU depends on its coordinates and on one
// draw from torch's generator. Torch fills a mask in order, so a record that lengthens the padding
// would give every other example a new mask.
class DropoutMasks {
 public:
  DropoutMasks();

  // Call it after the forward pass. If that drew a mask, the backward pass stays covered, since
  // activation checkpointing must draw the same one again.
  void end_if_unused();

 private:
  class Operators;

  std::shared_ptr<Operators> operators_;
  std::optional<compat::Interception> interception_;
};

}  // namespace shoal::independence
