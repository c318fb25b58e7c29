#pragma once

#include <memory>
#include <optional>

#include "src/compat/interception.h"

namespace shoal::independence {

// While it lives, this thread draws dropout masks by their coordinates. For a batch of several
// examples, it also takes fused recurrent operators apart.
class TrainingMode {
 public:
  explicit TrainingMode(bool is_batch);

  // Call it after the forward pass. If anything was replaced in that, the backward pass stays
  // covered, since activation checkpointing must do the same again.
  void end_if_unused();

 private:
  class Operators;

  std::shared_ptr<Operators> operators_;
  std::optional<compat::Interception> interception_;
};

}  // namespace shoal::independence
