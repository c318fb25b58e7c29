#include "src/engine/training.h"

#include <ATen/ATen.h>

#include "privacy/base/require.h"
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

// The next physical batch of several examples, if one comes soon, or else the next of any size.
at::Tensor batch_to_rehearse(const Run& run) {
  constexpr std::int64_t kStepsLookedAhead = 100;
  const std::int64_t first = std::min(run.steps_taken(), run.plan().steps() - 1);
  at::Tensor found;
  for (std::int64_t step = first; step < std::min(first + kStepsLookedAhead, run.plan().steps());
       ++step) {
    for (const at::Tensor& batch : run.physical_batches(step)) {
      if (batch.numel() > 1) {
        return batch;
      }
      found = found.defined() ? found : batch;
    }
  }
  require(found.defined(), "check() needs an example, and this rank draws none in the next steps");
  return found;
}

}  // namespace

Training::Training(Model model, Optimizer optimizer, const Plan& plan, const EngineOptions& options)
    : model(std::move(model)),
      optimizer(std::move(optimizer)),
      parameters(this->model.parameters),
      clipper(parameters, options.clipping, options.clip_norm, options.adaptive),
      inspector(this->model, parameters, calls, plan, options.require),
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

    step.set_independence(training.inspector.independence());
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

independence::Task<StepResult> rehearse(Training& training) {
  Run& run = *training.run;
  const auto busy = run.keep_busy();
  const at::Tensor batch = batch_to_rehearse(run);
  const at::Tensor sum =
      at::zeros({training.clipper.sum_size()}, training.parameters.sum_options());
  const auto restore_random_state = model::save_random_state(training.model, sum.device());
  const auto clean_up = [&] {
    training.inspector.abandon_step();
    model::clear_gradients(training.model, training.optimizer.parameters());
    restore_random_state();
  };
  try {
    model::require_safe_optimizer(training.optimizer, training.model);
    training.parameters.require_same_trainable();
    training.inspector.begin_step(run.steps_taken());
    training.inspector.demand_check();
    co_await training.router.add(batch, sum);
    co_await training.calls.word_to_release();
  } catch (const independence::UnsafeModel& refusal) {
    // The other ranks hear of it in the next step, which is refused too.
    if (refusal.voids_earlier_steps()) {
      run.void_guarantee();
    }
    clean_up();
    throw;
  } catch (...) {
    clean_up();
    throw;
  }
  clean_up();
  StepResult nothing;
  co_return nothing;
}

}  // namespace shoal::detail
