#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "shoal/model.h"

namespace shoal {

namespace detail {
class StepInProgress;
}

/// Exact figures from the data. The guarantee does not cover them, so do not publish them.
struct Unprotected {
  /// The mean loss of this rank's examples; NaN if it had none.
  double loss = 0;
  /// This rank's examples.
  at::Tensor indices;
  /// The number of examples drawn, over all ranks.
  std::int64_t batch_size = 0;
  std::int64_t local_batch_size = 0;
  /// The gradient norms of this rank's examples, before clipping.
  at::Tensor norms;
};

struct StepResult {
  /// Counted from 1: steps_taken() after this step.
  std::int64_t step = 0;
  Unprotected unprotected;
  /// With EngineOptions::private_loss: the noisy mean of the clamped losses, the same on all ranks.
  /// The guarantee covers it. Noise may take it outside [0, upper].
  std::optional<double> loss;
};

/// An engine's step, for a loop that calls the loss function itself. This is Engine::step():
///
///     TrainingStep step = engine.begin_step();
///     while (const auto indices = step.next_call()) step.answer(loss_fn(*indices));
///     StepResult result = step.release();
///
/// The calls are for training batches, single examples and checks. How many there are depends on
/// the secret batch, so let nothing else, such as a scheduler, advance with them.
///
/// Use it on the thread that began it. A method that is called out of turn, or after the step has
/// ended, throws std::logic_error and changes nothing. Any other error abandons the step.
class TrainingStep {
 public:
  TrainingStep(TrainingStep&&) noexcept;
  TrainingStep& operator=(TrainingStep&&) noexcept;
  /// Abandons the step, if it is still open. So does closing or destroying its engine.
  ~TrainingStep();

  /// The indices whose losses the step wants next, or nothing once it has them all. Until answer(),
  /// compute only those losses: for a check, this thread's random draws are made constant.
  std::optional<at::Tensor> next_call();
  /// One loss for each index of that call, with its autograd graph, which this uses up.
  void answer(const at::Tensor& losses);
  /// Whether the step has all its losses. Unlike next_call(), this begins no call.
  bool is_answered() const;
  /// Makes all remaining calls, with gradients turned on.
  void answer_all(const LossFunction& loss_fn);

  /// Once every call is answered: adds the noise and steps the optimizer. Collective.
  StepResult release();
  /// Releases nothing, and the next step retries the same draw. Collective: release() throws on the
  /// other ranks. It does nothing once the step has ended.
  void abandon();

 private:
  friend class Engine;
  explicit TrainingStep(std::shared_ptr<detail::StepInProgress> progress);
  detail::StepInProgress& progress() const;

  std::shared_ptr<detail::StepInProgress> progress_;
};

}  // namespace shoal
