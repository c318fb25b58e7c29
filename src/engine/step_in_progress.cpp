#include "src/engine/step_in_progress.h"

#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <stdexcept>

namespace shoal {
namespace detail {
namespace {

void require_in_turn(bool holds, const char* rule) {
  if (!holds) {
    throw std::logic_error(rule);
  }
}

constexpr const char* kStepIsBusy = "a step is in progress: your function must not end it";
constexpr const char* kStepHasEnded = "this step has been released or abandoned; begin another";

}  // namespace

StepInProgress::StepInProgress(independence::Calls& calls, independence::Task<StepResult> task)
    : calls_(calls), task_(std::move(task)) {
  task_->start();
  outcome();
}

std::optional<StepResult> StepInProgress::outcome() {
  if (!task_->done()) {
    return std::nullopt;
  }
  const auto let_go = c10::make_scope_exit([this] { task_.reset(); });
  return task_->result();
}

StepInProgress::Awaited StepInProgress::awaited() const {
  require_in_turn(task_.has_value(), kStepHasEnded);
  require_in_turn(std::this_thread::get_id() == thread_,
                  "a step must stay on the thread that began it");
  require_in_turn(!in_loss_function_ && calls_.awaited() != Awaited::nothing, kStepIsBusy);
  return calls_.awaited();
}

std::optional<at::Tensor> StepInProgress::next_call() {
  require_in_turn(awaited() != Awaited::losses,
                  "the last call has no answer yet: give its losses to answer() first");
  if (calls_.awaited() == Awaited::release) {
    return std::nullopt;
  }
  calls_.resume();
  outcome();
  return calls_.take_indices();
}

void StepInProgress::answer(const at::Tensor& losses) {
  require_in_turn(awaited() == Awaited::losses,
                  "no call is waiting for an answer: take its indices from next_call() first");
  const c10::AutoGradMode with_gradients(true);
  calls_.resume(losses);
  outcome();
}

void StepInProgress::answer_all(const LossFunction& loss_fn) {
  const c10::AutoGradMode with_gradients(true);
  while (const std::optional<at::Tensor> indices = next_call()) {
    at::Tensor losses;
    std::exception_ptr failure;
    in_loss_function_ = true;
    try {
      losses = loss_fn(*indices);
    } catch (...) {
      failure = std::current_exception();
    }
    in_loss_function_ = false;
    if (failure) {
      calls_.fail(failure);
      outcome();
    } else {
      answer(losses);
    }
  }
}

StepResult StepInProgress::release() {
  require_in_turn(awaited() == Awaited::release,
                  "the step wants more losses: answer its calls until next_call() gives none");
  calls_.resume();
  return outcome().value();
}

void StepInProgress::abandon() {
  if (!task_) {
    return;
  }
  require_in_turn(!in_loss_function_ && calls_.awaited() != Awaited::nothing, kStepIsBusy);
  calls_.fail(std::make_exception_ptr(Abandoned()));
  try {
    outcome();
  } catch (const Abandoned&) {  // NOLINT(bugprone-empty-catch): this is how it was meant to end.
  }
}

void StepInProgress::abandon_quietly() noexcept {
  try {
    abandon();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // A busy step stays open. If the model could not be put back, the next step or save does it.
  }
}

}  // namespace detail

TrainingStep::TrainingStep(std::shared_ptr<detail::StepInProgress> progress)
    : progress_(std::move(progress)) {}

TrainingStep::TrainingStep(TrainingStep&&) noexcept = default;
TrainingStep& TrainingStep::operator=(TrainingStep&&) noexcept = default;
TrainingStep::~TrainingStep() = default;

detail::StepInProgress& TrainingStep::progress() const {
  detail::require_in_turn(progress_ != nullptr, "this step has been moved from");
  return *progress_;
}

std::optional<at::Tensor> TrainingStep::next_call() {
  return progress().next_call();
}

void TrainingStep::answer(const at::Tensor& losses) {
  progress().answer(losses);
}

void TrainingStep::answer_all(const LossFunction& loss_fn) {
  progress().answer_all(loss_fn);
}

bool TrainingStep::is_answered() const {
  return progress().is_answered();
}

StepResult TrainingStep::release() {
  return progress().release();
}

void TrainingStep::abandon() {
  progress().abandon();
}

}  // namespace shoal
