#include "shoal/engine.h"

#include <ATen/ATen.h>

#include "privacy/base/require.h"
#include "src/distributed/model_copies.h"
#include "src/engine/engine_state.h"
#include "src/model/gradients.h"

namespace shoal {
namespace {

// Trainable parameters are compared on every step, by checksum. This is for all of them, in full.
constexpr std::int64_t kStepsBetweenReplicaChecks = 200;

detail::Settings settings_of_training(const Model& model, const Optimizer& optimizer) {
  detail::Settings settings{
      {"parameters in the optimizer", std::to_string(optimizer.parameters().size())}};
  std::ranges::copy(detail::settings_of_model(model), std::back_inserter(settings));
  return settings;
}

// With different weights, a record's gradient would depend on its rank, and so on the other
// records. Buffers are left out: a cache may grow on one rank and not on another.
void require_same_weights(const Model& model, const World& world) {
  const ReplicaCheck check = detail::compare_replicas(world, model.parameters);
  if (!check) {
    throw PrivacyError(check.message +
                       ", so the step was not released. Give every rank the same optimizer and "
                       "schedule, and change weights only in the same way on all of them");
  }
}

std::int64_t checksum_of_trainable(const std::vector<clipping::Slot>& slots) {
  std::vector<at::Tensor> parameters;
  parameters.reserve(slots.size());
  for (const clipping::Slot& slot : slots) {
    parameters.push_back(slot.parameter);
  }
  return detail::quick_checksum(parameters);
}

Unprotected unprotected_figures(const detail::Draw& draw, const std::vector<at::Tensor>& losses,
                                const std::vector<at::Tensor>& norms) {
  const bool empty = draw.share.empty();
  return {.loss = empty ? NAN : at::cat(losses).mean(at::kDouble).item<double>(),
          .indices = at::tensor(draw.share, at::kLong),
          .batch_size = draw.batch_size,
          .local_batch_size = std::ssize(draw.share),
          .norms = empty ? at::empty({0}, at::kDouble) : at::cat(norms).cpu()};
}

}  // namespace

Engine::Engine(Model model, Optimizer optimizer, const Plan& plan, const EngineOptions& options)
    : state_(new State{std::move(model), std::move(optimizer)}) {
  State& state = *state_;
  const World world = detail::world_from(options.process_group, options.timeout);
  const detail::Communicator communicator(world);
  detail::Settings settings;
  communicator.together("Engine()", [&] {
    detail::require_safe_optimizer(state.optimizer, state.model);
    state.clipper.emplace(state.model, clipping::ClipperOptions{options.clip_norm, options.clipping,
                                                                options.clipping_method,
                                                                options.adaptive, plan.steps()});
    settings = settings_of_training(state.model, state.optimizer);
  });
  state.run.emplace(plan, world,
                    detail::RunOptions{.size = state.clipper->sum_size(),
                                       .sum_options = state.clipper->sum_options(),
                                       .purpose = "training",
                                       .clipping = state.clipper->description(),
                                       .settings = std::move(settings),
                                       .physical_batch_size = options.physical_batch_size,
                                       .key = options.key,
                                       .ledger = options.ledger,
                                       .shard = options.shard});
  detail::copy_weights_from_first(world, state.model);
}

Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

StepResult Engine::step(const LossFunction& loss_fn) {
  const Model& model = state_->model;
  const Optimizer& optimizer = state_->optimizer;
  clipping::Clipper& clipper = *state_->clipper;
  detail::Run& run = *state_->run;
  run.require_idle();

  const auto prepare = [&] {
    detail::clear_gradients(model, optimizer);
    detail::require_safe_optimizer(optimizer, model);
    clipper.begin_step(run.steps_taken());
    if (world().size() == 1) {
      return std::int64_t{0};
    }
    const bool in_full = run.steps_taken() % kStepsBetweenReplicaChecks == 0;
    return in_full ? detail::full_checksum(model.parameters)
                   : checksum_of_trainable(clipper.slots());
  };
  std::vector<at::Tensor> losses;
  std::vector<at::Tensor> norms;
  const auto add = [&](const at::Tensor& indices, const at::Tensor& sum) {
    const clipping::BatchDiagnostics batch = clipper.accumulate(loss_fn, indices, sum);
    losses.push_back(batch.losses.detach());
    norms.push_back(batch.norms);
    return batch.losses.numel();
  };

  // The loss function may leave gradients without noise behind, by calling backward().
  detail::Release release;
  try {
    release = run.step({.sensitivity = clipper.sensitivity(),
                        .prepare = prepare,
                        .add = add,
                        .explain_divergence = [&] { require_same_weights(model, world()); }});
  } catch (...) {
    detail::clear_gradients(model, optimizer);
    throw;
  }
  detail::clear_gradients(model, optimizer);

  clipper.end_step(release.noisy_mean);
  detail::assign_gradients(clipper.slots(), release.noisy_mean);
  optimizer.step();
  return {run.steps_taken(), unprotected_figures(release.draw, losses, norms)};
}

bool Engine::done() const {
  return state_->run->done();
}

std::int64_t Engine::steps_taken() const {
  return state_->run->steps_taken();
}

Report Engine::report() const {
  return state_->run->report();
}

void Engine::request_stop() noexcept {
  state_->run->request_stop();
}

void Engine::close() {
  state_->run->close();
}

std::vector<at::Tensor> Engine::physical_batches(std::int64_t step) const {
  return state_->run->physical_batches(step);
}

bool Engine::checking() const {
  return state_->clipper->checking();
}

ClippingMethod Engine::clipping_method() const {
  return state_->clipper->last_method();
}

double Engine::clip_norm() const {
  return state_->clipper->clip_norm();
}

const Plan& Engine::plan() const {
  return state_->run->plan();
}

const World& Engine::world() const {
  return state_->run->world();
}

}  // namespace shoal
