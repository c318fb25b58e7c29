#include "src/independence/inspector.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <bit>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/clipping/graph/trace.h"
#include "src/independence/mixing.h"
#include "src/independence/steady_mode.h"
#include "src/independence/user_rules.h"

namespace shoal::clipping {
namespace {

constexpr std::uint64_t kStepsBetweenChecks = 128;

// Often at first, as mixing behind a weight that starts at zero shows only after an update.
bool is_check_step(std::uint64_t steps_done) {
  return steps_done % kStepsBetweenChecks == 0 || std::has_single_bit(steps_done);
}

// Runs `work` and then `clean_up`, also if `work` throws. Unlike a destructor, both may throw.
template <typename Work, typename CleanUp>
void run_then(Work work, CleanUp clean_up) {
  try {
    work();
  } catch (...) {
    clean_up();
    throw;
  }
  clean_up();
}

}  // namespace

Inspector::Inspector(const Model& model, const Slots& slots, std::int64_t planned_steps)
    : model_(model), slots_(slots), planned_steps_(planned_steps), state_(model) {}

void Inspector::begin_step(std::int64_t step) {
  step_ = step;
  due_ = due_ || is_check_step(steps_done_) || step + 1 == planned_steps_;
  in_training_ = {};
  refuse_if_unsafe({.batch_coupled_layers = model_.batch_coupled_layers()});
  state_.remember();
}

void Inspector::end_step() {
  ++steps_done_;
  BufferChanges kept = in_training_.first();
  std::erase_if(kept, [&](const auto& change) { return !cleared_buffers_.contains(change.first); });
  state_.apply(kept);
}

void Inspector::refuse_if_unsafe(Causes causes) const {
  causes.new_buffers = state_.new_buffers();
  causes.changed_parameters = state_.changed_parameters();
  // The other causes are found before the first step that has them is released.
  const bool may_be_old =
      causes.mixing || causes.ignores_indices || !causes.changed_parameters.empty() ||
      std::ranges::any_of(causes.data_in_buffers,
                          [&](const auto& name) { return cleared_buffers_.contains(name); });
  refuse_if_any(causes, may_be_old && step_ > 0);
}

at::Tensor Inspector::validated(at::Tensor losses, std::int64_t examples) {
  // A squeeze() that is harmless on a batch leaves a scalar of one example.
  if (losses.defined() && losses.dim() == 0 && examples == 1 && seen_vector_of_losses_) {
    losses = losses.unsqueeze(0);
  }
  if (!losses.defined() || losses.dim() != 1 || losses.size(0) != examples) {
    // No length is given, as the size of a batch is secret.
    const std::string got = !losses.defined()   ? "nothing"
                            : losses.dim() == 0 ? "a scalar"
                            : losses.dim() == 1
                                ? "another number of losses"
                                : detail::text("a tensor of ", losses.dim(), " dimensions");
    throw PrivacyError(
        "The loss function must return one loss per given index, in a "
        "one-dimensional tensor, but it returned " +
        got +
        ". Compute the losses of exactly those examples with reduction=\"none\", "
        "and reduce any other dimension within each example.");
  }
  seen_vector_of_losses_ = seen_vector_of_losses_ || examples > 1;
  seen_gradient_ = seen_gradient_ || losses.requires_grad();
  detail::require(losses.is_floating_point(),
                  "The losses must be real floating-point numbers, got ", losses.scalar_type());
  detail::require(seen_gradient_ || examples == 1,
                  "The losses have no gradient. Compute them from the model's parameters, outside "
                  "no_grad and inference mode, and without detaching them.");
  return losses;
}

BufferChanges Inspector::call(const LossFunction& loss_fn, const at::Tensor& indices,
                              const Trial::Use& use) {
  BufferChanges changes;
  run_then(
      [&] {
        const at::AutoGradMode with_gradients(true);
        use(validated(loss_fn(indices.clone()), indices.numel()));
      },
      [&] { changes = state_.undo_changes(); });
  return changes;
}

void Inspector::train(const LossFunction& loss_fn, const at::Tensor& indices,
                      const Trial::Use& use) {
  in_training_.add(call(loss_fn, indices, use));
  refuse_if_unsafe({.data_in_buffers = in_training_.disputed()});
  for (const auto& [name, value] : in_training_.first()) {
    due_ = due_ || !cleared_buffers_.contains(name);
  }
}

Clearance Inspector::check(const LossFunction& loss_fn, const at::Tensor& indices,
                           double clip_norm) {
  due_ = true;
  checking_ = true;
  const auto stop_checking = c10::make_scope_exit([this] { checking_ = false; });
  const auto restore_random_state = save_random_state(model_, slots_[0].parameter.device());
  const auto parameter_sums = state_.parameter_sums();

  Clearance clearance;
  bool has_user_rule = false;
  const auto try_tracing = [&](const at::Tensor& losses) {
    try {
      has_user_rule = trace_layouts(losses, slots_).has_user_rule;
    } catch (const MixesExamples&) {
      refuse_if_unsafe({.mixing = true});
    } catch (const Unsupported& cause) {
      clearance.obstacle = cause.what();
    }
  };
  BufferAgreement buffers;
  const auto call_steadily = [&](const at::Tensor& batch, Trial::Draws draws,
                                 const Trial::Use& use) {
    if (draws == Trial::Draws::same) {
      restore_random_state();
    }
    std::optional<SteadyMode> steady(std::in_place);
    buffers.add(call(loss_fn, batch, [&](const at::Tensor& losses) {
      if (buffers.calls() == 0) {
        try_tracing(losses);
      }
      use(losses);
      steady.reset();
    }));
  };
  const Trial trial{call_steadily, parameters_of(slots_)};

  Verdict verdict = Verdict::postponed;
  run_then(
      [&] {
        const MixingResult result = check_mixing(trial, indices, checks_done_++, clip_norm);
        verdict = result.verdict;
        if (verdict == Verdict::independent && has_user_rule &&
            !graph_matches_autograd(trial, result.indices, slots_)) {
          clearance.obstacle = "a registered rule gives other gradients than autograd";
        }
      },
      [&] {
        restore_random_state();
        state_.compare_parameter_sums(parameter_sums);
      });
  refuse_if_unsafe({.mixing = verdict == Verdict::mixing,
                    .ignores_indices = verdict == Verdict::ignores_indices,
                    .data_in_buffers = buffers.disputed()});

  if (verdict == Verdict::inconclusive && !clearance.obstacle) {
    clearance.obstacle =
        "the check for mixing was inconclusive, which happens when the loss function draws random "
        "numbers outside torch or keeps a state of its own";
  }
  clearance.settled = verdict != Verdict::postponed;
  due_ = !clearance.settled;
  if (clearance.settled) {
    for (const auto& [name, value] : buffers.first()) {
      cleared_buffers_.insert(name);
    }
  }
  return clearance;
}

}  // namespace shoal::clipping
