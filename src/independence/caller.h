#pragma once

#include "src/independence/calls.h"
#include "src/independence/function_witness.h"
#include "src/independence/provenance/tracker.h"
#include "src/model/model_state.h"

namespace shoal::independence {

struct Answer {
  at::Tensor losses;
  provenance::Findings findings;
};

// Is told of each call's forward and backward pass.
class PassListener {
 public:
  virtual ~PassListener() = default;
  virtual void begin_pass() = 0;
  // Also where none has begun.
  virtual void end_pass() = 0;
  // Throws it again, if the listener has refused an operator. Python turns that into another error.
  virtual void throw_any_refusal() const = 0;
};

// Makes one call of the loss function, on a model that holds no trace of any earlier call, and
// follows the records through it:
//
//   co_await caller.turn();
//   use(co_await caller.answer_for(indices));
//   effects = caller.end_call();
class Caller {
 public:
  // `records` is the dataset's size.
  Caller(Calls& calls, const Model& model, model::ModelState& state, PassListener& passes,
         std::int64_t records)
      : calls_(calls), model_(model), state_(state), passes_(passes), records_(records) {}

  Task<> turn();
  // Has one loss for each index. Throws PrivacyError for losses of another shape.
  Task<Answer> answer_for(at::Tensor indices);
  // For the backward pass from that answer's losses.
  clipping::Witness& witness() { return witness_; }
  // After the backward pass, which may need the model as the call left it.
  model::CallEffects end_call();
  // Part of that, for whoever looks at the model after a call that threw.
  void end_pass() { passes_.end_pass(); }

 private:
  at::Tensor validated(at::Tensor losses, std::int64_t examples);

  Calls& calls_;
  const Model& model_;
  model::ModelState& state_;
  PassListener& passes_;
  std::int64_t records_;
  FunctionWitness witness_;
  // Whether provenance has seen all that the call could have put into a cache.
  bool followed_all_ = false;
  bool seen_vector_of_losses_ = false;
  bool seen_gradient_ = false;
};

}  // namespace shoal::independence
