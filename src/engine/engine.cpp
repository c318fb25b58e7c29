#include "shoal/engine.h"

#include "src/checkpoint/checkpoint.h"
#include "src/distributed/model_copies.h"
#include "src/engine/step_in_progress.h"
#include "src/engine/training.h"
#include "src/model/gradients.h"

namespace shoal {
namespace {

detail::Settings settings_of_training(const Model& model, const Optimizer& optimizer) {
  detail::Settings settings{
      {"parameters in the optimizer", std::to_string(optimizer.parameters().size())}};
  std::ranges::copy(detail::settings_of_model(model), std::back_inserter(settings));
  return settings;
}

}  // namespace

struct Engine::State : detail::Training {
  using Training::Training;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { abandon_open_step(); }

  void abandon_open_step() const noexcept {
    if (const auto step = latest_step.lock()) {
      step->abandon_quietly();
    }
  }

  checkpoint::Subject as_checkpoint() {
    run->require_idle();
    // A step whose clean-up failed may have left a record's trace in a buffer.
    inspector.abandon_step();
    return {model, optimizer, clipper, *run, trained, update_is_whole};
  }

  std::weak_ptr<detail::StepInProgress> latest_step;
};

Engine::Engine(Model model, Optimizer optimizer, const Plan& plan, const EngineOptions& options) {
  const auto common = detail::CommonOptions::of(options);
  detail::Settings settings;
  detail::stage_beside(common.world, model);
  detail::Communicator(common.world).together("Engine()", [&] {
    model::require_safe_optimizer(optimizer, model);
    settings = settings_of_training(model, optimizer);
    state_ = std::make_unique<State>(std::move(model), std::move(optimizer), plan, options);
  });
  State& state = *state_;
  state.run.emplace(plan, common,
                    detail::SumOptions{.size = state.clipper.sum_size(),
                                       .type = state.parameters.sum_options(),
                                       .purpose = "training",
                                       .clipping = state.clipper.bounds().description(),
                                       .settings = std::move(settings),
                                       .physical_batch_size = options.physical_batch_size,
                                       .independence = Independence::traced});
  detail::copy_weights_from_first(common.world, state.model);
}

Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

StepResult Engine::step(const LossFunction& loss_fn) {
  TrainingStep step = begin_step();
  step.answer_all(loss_fn);
  return step.release();
}

TrainingStep Engine::begin_step() {
  auto progress =
      std::make_shared<detail::StepInProgress>(state_->calls, detail::train_one_step(*state_));
  state_->latest_step = progress;
  return TrainingStep(std::move(progress));
}

CheckResult Engine::check(const LossFunction& loss_fn) {
  detail::StepInProgress rehearsal(state_->calls, detail::rehearse(*state_));
  rehearsal.answer_all(loss_fn);
  rehearsal.release();
  return {clipping_method(), state_->inspector.independence(), state_->router.obstacle()};
}

void Engine::notice_update(const std::vector<at::Tensor>& parameters) {
  if (state_->run->is_idle() && state_->outside_updates.would_follow_from(parameters)) {
    state_->report_outside_updates();
  }
}

void Engine::declare_public_updates() {
  state_->outside_updates.accept(state_->optimizer.parameters());
}

void Engine::save(const std::filesystem::path& path, const SaveOptions& options) {
  const checkpoint::Subject subject = state_->as_checkpoint();
  state_->look_for_outside_updates();
  checkpoint::save(subject, path, options.extra, options.trainable_only);
}

void Engine::save_without_weights(const std::filesystem::path& path) {
  checkpoint::save_without_weights(state_->as_checkpoint(), path);
}

SavedState Engine::load(const std::filesystem::path& path, const LoadOptions& options) {
  return checkpoint::load(state_->as_checkpoint(), path, options.assume_no_lost_steps);
}

SavedState Engine::start_or_resume(const std::filesystem::path& path, const SaveOptions& at_start,
                                   const LoadOptions& on_resuming) {
  if (checkpoint::exists(state_->as_checkpoint(), path)) {
    return load(path, on_resuming);
  }
  save(path, at_start);
  return at_start.extra;
}

void Engine::close() {
  state_->abandon_open_step();
  state_->run->close();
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

std::vector<at::Tensor> Engine::physical_batches(std::int64_t step) const {
  return state_->run->physical_batches(step);
}

void Engine::set_physical_batch_size(std::optional<std::int64_t> size) {
  state_->run->shares().set_physical_batch_size(size);
}

bool Engine::checking() const {
  return state_->inspector.checking();
}

ClippingMethod Engine::clipping_method() const {
  return state_->router.last_method();
}

double Engine::clip_norm() const {
  return state_->clipper.bounds().clip_norm();
}

const Plan& Engine::plan() const {
  return state_->run->plan();
}

const World& Engine::world() const {
  return state_->run->world();
}

}  // namespace shoal
