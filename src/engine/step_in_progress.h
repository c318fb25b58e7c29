#pragma once

#include <optional>
#include <thread>

#include "src/engine/training.h"

namespace shoal::detail {

// Runs a step's task from one wait to the next, for a TrainingStep. Once the step has ended it
// no longer refers to the engine, and so may outlive it.
class StepInProgress {
 public:
  // Throws if the step is refused before its first call.
  StepInProgress(independence::Calls& calls, independence::Task<StepResult> task);
  StepInProgress(const StepInProgress&) = delete;
  StepInProgress& operator=(const StepInProgress&) = delete;
  ~StepInProgress() { abandon_quietly(); }

  std::optional<at::Tensor> next_call();
  void answer(const at::Tensor& losses);
  void answer_all(const LossFunction& loss_fn);
  bool is_answered() const { return awaited() == Awaited::release; }
  StepResult release();
  // Throws std::logic_error from inside one of the methods above.
  void abandon();
  void abandon_quietly() noexcept;

 private:
  using Awaited = independence::Calls::Awaited;

  Awaited awaited() const;
  // If the step has ended, lets go of it, and returns its result or throws its error.
  std::optional<StepResult> outcome();

  independence::Calls& calls_;
  std::optional<independence::Task<StepResult>> task_;
  std::thread::id thread_ = std::this_thread::get_id();
  bool in_loss_function_ = false;
};

}  // namespace shoal::detail
