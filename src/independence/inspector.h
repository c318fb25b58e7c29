#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "shoal/model.h"
#include "src/independence/buffer_agreement.h"
#include "src/independence/caller.h"
#include "src/independence/refusal.h"
#include "src/independence/trial.h"

namespace shoal::independence {

// What a check found out about the graph path.
struct Clearance {
  // If false, this batch told nothing: it goes one at a time, and the check stays due.
  bool settled = false;
  // Why examples must go one at a time, if they must.
  std::optional<std::string> obstacle;
};

// Watches every call of the loss function, runs the checks, and refuses a model that is unsafe.
// Each refusal is an UnsafeModel, or a PrivacyError for losses of the wrong shape.
class Inspector {
 public:
  // The checks also run in the last of `planned_steps`, so that no run ends long after one.
  Inspector(const Model& model, const model::Parameters& parameters, Calls& calls,
            std::int64_t planned_steps);

  void begin_step(std::int64_t step);
  // Hands the losses of `indices` to `use`, for training.
  Task<> train(at::Tensor indices, UseLosses use);
  // Keeps this step's changes to buffers, if they are known not to depend on the data.
  void end_step();
  // Takes back what a call that failed has left in the model.
  void abandon_step() { state_.end_call(); }

  bool check_is_due() const { return due_; }
  // Runs the experiments on a batch of at least two examples.
  Task<Clearance> check(at::Tensor indices, double clip_norm);
  bool checking() const { return checking_; }

 private:
  void refuse_if_unsafe(Causes causes) const;

  const Model& model_;
  const model::Slots& slots_;
  std::int64_t planned_steps_;
  model::ModelState state_;
  Caller caller_;

  std::int64_t step_ = 0;
  std::int64_t steps_done_ = 0;
  std::int64_t checks_done_ = 0;
  bool due_ = true;
  bool checking_ = false;

  BufferAgreement in_training_;
  // Buffers that have changed alike for different examples.
  std::set<std::string> cleared_buffers_;
};

}  // namespace shoal::independence
