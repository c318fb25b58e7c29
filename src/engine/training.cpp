#include "src/engine/training.h"

#include <ATen/ATen.h>

#include <cmath>
#include <numeric>

#include "privacy/base/require.h"
#include "src/model/gradients.h"
#include "src/model/random_state.h"
#include "src/model/stale_model.h"

namespace shoal::detail {
namespace {

Unprotected unprotected_figures(const Draw& draw,
                                const std::vector<independence::BatchFigures>& batches) {
  std::vector<double> norms;
  double total_loss = 0;
  for (const independence::BatchFigures& batch : batches) {
    total_loss += std::reduce(batch.losses.begin(), batch.losses.end());
    norms.insert(norms.end(), batch.norms.begin(), batch.norms.end());
  }
  return {.loss = norms.empty() ? NAN : total_loss / static_cast<double>(norms.size()),
          .indices = at::tensor(draw.share, at::kLong),
          .batch_size = draw.batch_size,
          .local_batch_size = std::ssize(draw.share),
          .norms = at::tensor(norms, at::kDouble)};
}

// Takes the model and the optimizer as the user has left them, or refuses them.
void prepare(Training& training) {
  training.look_for_outside_updates();
  model::clear_gradients(training.model, training.optimizer.parameters());
  model::refuse_new_parameters(training.model);
  model::require_safe_optimizer(training.optimizer, training.model);
  if (training.parameters.update()) {
    training.inspector.demand_check();
  }
  training.clipper.follow_slots();
  training.inspector.begin_step(training.run->steps_taken());
}

// Leaves no trace of the records in the model, its gradients or the random generators.
void clean_up_after_calls(Training& training, const std::function<void()>& restore_random_state) {
  training.sharded.hand_back();
  training.parameters.note_what_the_calls_froze();
  training.inspector.abandon_step();
  model::clear_gradients(training.model, training.optimizer.parameters());
  restore_random_state();
}

void update(Training& training, const at::Tensor& noisy_mean) {
  training.inspector.end_step();
  training.clipper.adapt(noisy_mean);
  training.parameters.assign_gradients(noisy_mean);
  training.sharded.assign_gradients();
  for (const auto& [name, parameter] : training.parameters.all()) {
    if (parameter.requires_grad()) {
      training.trained.insert(name);
    }
  }
  training.update_is_whole = false;
  training.optimizer.step();
  training.update_is_whole = true;
  training.outside_updates.accept(training.optimizer.parameters());
}

// Inside a catch block.
void give_up(Training& training, OpenStep& step) {
  try {
    throw;
  } catch (const independence::UnsafeModel& refusal) {
    if (refusal.voids_earlier_steps()) {
      step.void_earlier_steps();
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the caller throws it again.
  }
  training.sharded.finish_quietly();
  step.abandon();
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
      parameters(this->model),
      outside_updates(parameters.all()),
      clipper(parameters, options.clipping, options.clip_norm, options.adaptive,
              options.private_loss),
      sharded(parameters),
      inspector(this->model, parameters, calls, sharded, plan, options.require,
                options.private_loss.has_value()),
      router(inspector, clipper, options.clipping_method) {
  outside_updates.accept(this->optimizer.parameters());
}

void Training::report_outside_updates() {
  if (!run->has_outside_updates()) {
    run->record_outside_updates();
    warn(
        "An optimizer steps the model outside the engine, on gradients without clipping or noise. "
        "Epsilon does not cover those updates, and the report now says so. The engine steps the "
        "optimizer itself, so remove your own backward() and step(). If they use only public data, "
        "put them inside `with engine.public_updates():` (in C++, call declare_public_updates() "
        "after them).");
  }
}

void Training::look_for_outside_updates() {
  if (outside_updates.have_happened()) {
    report_outside_updates();
  }
}

independence::Task<StepResult> train_one_step(Training& training) {
  Run& run = *training.run;
  OpenStep step = run.begin(training.clipper.bounds().sensitivity());
  const auto drop_shards = c10::make_scope_exit([&] { training.sharded.finish_quietly(); });
  std::vector<independence::BatchFigures> figures;
  // Empty until the loss function may have been called.
  std::function<void()> restore_random_state;
  try {
    training.sharded.open(run.world(), "beginning a step", run.steps_taken(),
                          [&] { prepare(training); });
    const at::TensorOptions type = training.parameters.sum_options();
    step.reshape(training.clipper.sum_size(), type, training.clipper.bounds().sensitivity());
    step.compare_weights(training.parameters);
    restore_random_state = model::save_random_state(training.model, type.device());

    const model::Sum sum{type, [&step] { return step.sum(); }, training.sharded.windows()};
    for (const at::Tensor& batch : step.batches()) {  // charge, draw
      const Key key = step.key_for_own_draws(std::ssize(figures));
      const bool size_recurs = run.size_recurs(batch.numel());
      figures.push_back(co_await training.router.add(batch, sum, key, size_recurs));
      step.count(std::ssize(figures.back().losses));
    }

    step.set_independence(training.inspector.independence());
    co_await training.calls.word_to_release();
    training.sharded.finish();
    training.sharded.add_shards_to(step);
    clean_up_after_calls(training, restore_random_state);
  } catch (...) {
    give_up(training, step);
    if (restore_random_state) {
      clean_up_after_calls(training, restore_random_state);
    }
    throw;
  }
  const Release release = std::move(step).release();  // meet, count, reduce, noise

  StepResult result{run.steps_taken(), unprotected_figures(release.draw, figures),
                    training.clipper.private_loss_in(release.noisy_mean)};
  update(training, release.noisy_mean);
  co_return result;
}

independence::Task<StepResult> rehearse(Training& training) {
  Run& run = *training.run;
  const auto busy = run.keep_busy();
  const auto fill_for_others = c10::make_scope_exit([&] { training.sharded.finish_quietly(); });
  at::Tensor batch;
  training.sharded.open(run.world(), "check()", run.steps_taken(), [&] {
    batch = batch_to_rehearse(run);
    prepare(training);
  });
  at::Tensor flat = at::zeros({training.clipper.sum_size()}, training.parameters.sum_options());
  const model::Sum sum{flat.options(), [&flat] { return flat; }, training.sharded.windows()};
  const auto restore_random_state = model::save_random_state(training.model, sum.device());
  const Key key;
  try {
    training.inspector.demand_check();
    co_await training.router.add(batch, sum, key, run.size_recurs(batch.numel()));
    co_await training.calls.word_to_release();
    training.sharded.finish();
  } catch (const independence::UnsafeModel& refusal) {
    // The other ranks hear of it in the next step, which is refused too.
    if (refusal.voids_earlier_steps()) {
      run.void_guarantee();
    }
    clean_up_after_calls(training, restore_random_state);
    throw;
  } catch (...) {
    clean_up_after_calls(training, restore_random_state);
    throw;
  }
  clean_up_after_calls(training, restore_random_state);
  StepResult nothing;
  co_return nothing;
}

}  // namespace shoal::detail
