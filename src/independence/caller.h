#pragma once

#include "src/independence/calls.h"
#include "src/model/model_state.h"

namespace shoal::independence {

// Makes one call of the loss function, on a model that holds no trace of any earlier call:
//
//   co_await caller.turn();
//   use(co_await caller.losses_of(indices));
//   changes = caller.end_call();
class Caller {
 public:
  Caller(Calls& calls, model::ModelState& state) : calls_(calls), state_(state) {}

  Task<> turn();
  // One for each index. Throws PrivacyError for losses of another shape.
  Task<at::Tensor> losses_of(at::Tensor indices);
  // After the backward pass, which may need the buffers as the call left them.
  model::BufferChanges end_call() { return state_.end_call(); }

 private:
  at::Tensor validated(at::Tensor losses, std::int64_t examples);

  Calls& calls_;
  model::ModelState& state_;
  bool seen_vector_of_losses_ = false;
  bool seen_gradient_ = false;
};

}  // namespace shoal::independence
