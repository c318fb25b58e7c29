#include "src/engine/training.h"

#include <ATen/ATen.h>

#include "src/model/gradients.h"

namespace shoal::detail {
namespace {

Unprotected unprotected_figures(const Draw& draw,
                                const std::vector<independence::BatchFigures>& batches) {
  std::vector<at::Tensor> losses;
  std::vector<at::Tensor> norms;
  for (const independence::BatchFigures& batch : batches) {
    losses.push_back(batch.losses);
    norms.push_back(batch.norms);
  }
  const bool empty = batches.empty();
  return {.loss = empty ? NAN : at::cat(losses).mean(at::kDouble).item<double>(),
          .indices = at::tensor(draw.share, at::kLong),
          .batch_size = draw.batch_size,
          .local_batch_size = std::ssize(draw.share),
          .norms = empty ? at::empty({0}, at::kDouble) : at::cat(norms).cpu()};
}

// Inside a catch block. It leaves no trace of the step's records in the model.
void give_up(Training& training, OpenStep& step) {
  try {
    throw;
  } catch (const independence::UnsafeModel& refusal) {
    if (refusal.voids_earlier_steps()) {
      step.void_earlier_steps();
    }
    step.abandon();
  } catch (...) {
    step.abandon();
  }
  training.inspector.abandon_step();
  model::clear_gradients(training.model, training.optimizer.parameters());
}

}  // namespace

Training::Training(Model model, Optimizer optimizer, const Plan& plan, const EngineOptions& options)
    : model(std::move(model)),
      optimizer(std::move(optimizer)),
      parameters(this->model.parameters),
      clipper(parameters, options.clipping, options.clip_norm, options.adaptive),
      inspector(this->model, parameters, calls, plan.steps()),
      router(inspector, clipper, options.clipping_method) {}

independence::Task<StepResult> train_one_step(Training& training) {
  Run& run = *training.run;
  OpenStep step = run.begin(training.clipper.bounds().sensitivity());
  std::vector<independence::BatchFigures> figures;
  try {
    model::clear_gradients(training.model, training.optimizer.parameters());
    model::require_safe_optimizer(training.optimizer, training.model);
    training.parameters.require_same_trainable();
    training.inspector.begin_step(run.steps_taken());
    step.compare_weights(training.parameters);

    for (const at::Tensor& batch : step.batches()) {  // charge, draw
      figures.push_back(co_await training.router.add(batch, step.sum()));
      step.count(figures.back().losses.numel());
    }

    co_await training.calls.word_to_release();
    // The loss function may have left gradients without noise behind, by calling backward().
    model::clear_gradients(training.model, training.optimizer.parameters());
  } catch (...) {
    give_up(training, step);
    throw;
  }
  const Release release = std::move(step).release();  // meet, count, reduce, noise

  training.inspector.end_step();
  training.clipper.adapt(release.noisy_mean);
  training.parameters.assign_gradients(release.noisy_mean);
  training.optimizer.step();
  StepResult result{run.steps_taken(), unprotected_figures(release.draw, figures)};
  co_return result;
}

}  // namespace shoal::detail
