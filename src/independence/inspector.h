#pragma once

#include <optional>
#include <set>
#include <string>

#include "shoal/model.h"
#include "src/independence/refusal.h"
#include "src/independence/trial.h"
#include "src/model/model_state.h"
#include "src/model/slot.h"

namespace shoal::clipping {

// What a check found out about the graph path.
struct Clearance {
  // If false, this batch told nothing: it goes one at a time, and the check stays due.
  bool settled = false;
  // Why examples must go one at a time, if they must.
  std::optional<std::string> obstacle;
};

// Makes every call of the loss function, and refuses a model that is unsafe. Each refusal is an
// UnsafeModel, or a PrivacyError for losses of the wrong shape.
class Inspector {
 public:
  Inspector(const Model& model, const Slots& slots, std::int64_t planned_steps);

  void begin_step(std::int64_t step);
  // Hands the losses of `indices` to `use`, for training.
  void train(const LossFunction& loss_fn, const at::Tensor& indices, const Trial::Use& use);
  // Keeps this step's changes to buffers, if they are known not to depend on the data.
  void end_step();

  bool check_is_due() const { return due_; }
  // Runs the experiments on a batch of at least two examples.
  Clearance check(const LossFunction& loss_fn, const at::Tensor& indices, double clip_norm);
  bool checking() const { return checking_; }

 private:
  BufferChanges call(const LossFunction& loss_fn, const at::Tensor& indices, const Trial::Use& use);
  at::Tensor validated(at::Tensor losses, std::int64_t examples);
  void refuse_if_unsafe(Causes causes) const;

  const Model& model_;
  const Slots& slots_;
  std::int64_t planned_steps_;
  ModelState state_;

  std::int64_t step_ = 0;
  std::int64_t steps_done_ = 0;
  std::int64_t checks_done_ = 0;
  bool due_ = true;
  bool checking_ = false;
  bool seen_vector_of_losses_ = false;
  bool seen_gradient_ = false;

  BufferAgreement in_training_;
  // Buffers that have changed alike for different examples.
  std::set<std::string> cleared_buffers_;
};

}  // namespace shoal::clipping
