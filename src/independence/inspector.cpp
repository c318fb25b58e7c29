#include "src/independence/inspector.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <bit>

#include "src/clipping/graph/trace.h"
#include "src/compat/interception.h"
#include "src/independence/mixing.h"
#include "src/independence/user_rules.h"

namespace shoal::independence {
namespace {

constexpr std::uint64_t kStepsBetweenChecks = 128;

// Often at first, as mixing behind a weight that starts at zero shows only after an update.
bool is_check_step(std::uint64_t steps_done) {
  return steps_done % kStepsBetweenChecks == 0 || std::has_single_bit(steps_done);
}

}  // namespace

Inspector::Inspector(const Model& model, const model::Parameters& parameters, Calls& calls,
                     std::int64_t planned_steps)
    : model_(model),
      slots_(parameters.slots()),
      planned_steps_(planned_steps),
      state_(model, parameters),
      caller_(calls, state_) {
  compat::claim_dispatch_key();
}

void Inspector::begin_step(std::int64_t step) {
  using Watches = model::BufferCopies::Watches;
  step_ = step;
  const bool on_schedule = is_check_step(steps_done_) || step + 1 == planned_steps_;
  due_ = due_ || on_schedule;
  in_training_ = {};
  refuse_if_unsafe({.batch_coupled_layers = model_.batch_coupled_layers()});
  state_.remember(on_schedule ? Watches::verified : Watches::trusted);
}

void Inspector::end_step() {
  ++steps_done_;
  model::BufferChanges kept = in_training_.first();
  std::erase_if(kept, [&](const auto& change) { return !cleared_buffers_.contains(change.first); });
  state_.apply(kept);
}

void Inspector::refuse_if_unsafe(Causes causes) const {
  causes.new_buffers = state_.new_buffers();
  causes.changed_parameters = state_.changed_parameters();
  // The other causes are found before the first step that has them is released.
  const bool may_be_old =
      causes.mixing || causes.ignores_indices || !causes.changed_parameters.empty() ||
      std::ranges::any_of(causes.data_in_buffers, [&](const auto& name) {
        return cleared_buffers_.contains(name) || state_.missed_buffers().contains(name);
      });
  refuse_if_any(causes, may_be_old && step_ > 0);
}

Task<> Inspector::train(at::Tensor indices, UseLosses use) {
  co_await caller_.turn();
  use(co_await caller_.losses_of(std::move(indices)));
  in_training_.add(caller_.end_call());
  refuse_if_unsafe({.data_in_buffers = in_training_.disputed()});
  for (const auto& [name, value] : in_training_.first()) {
    due_ = due_ || !cleared_buffers_.contains(name);
  }
}

Task<Clearance> Inspector::check(at::Tensor indices, double clip_norm) {
  due_ = true;
  checking_ = true;
  const auto stop_checking = c10::make_scope_exit([this] { checking_ = false; });

  Clearance clearance;
  bool has_user_rule = false;
  Trial trial(caller_, model_, slots_, [&](const at::Tensor& losses) {
    try {
      has_user_rule = clipping::trace_layouts(losses, slots_).has_user_rule;
    } catch (const clipping::MixesExamples&) {
      refuse_if_unsafe({.mixing = true});
    } catch (const clipping::Unsupported& cause) {
      clearance.obstacle = cause.what();
    }
  });
  const auto clean_up = [&, parameter_sums = state_.parameter_sums()] {
    trial.restore_random_state();
    state_.compare_parameter_sums(parameter_sums);
  };

  Verdict verdict = Verdict::postponed;
  try {
    const MixingResult result =
        co_await check_mixing(trial, std::move(indices), checks_done_++, clip_norm);
    verdict = result.verdict;
    if (verdict == Verdict::independent && has_user_rule) {
      const bool rules_hold = co_await graph_matches_autograd(trial, result.indices, slots_);
      if (!rules_hold) {
        clearance.obstacle = "a registered rule gives other gradients than autograd";
      }
    }
  } catch (...) {
    clean_up();
    throw;
  }
  clean_up();
  refuse_if_unsafe({.mixing = verdict == Verdict::mixing,
                    .ignores_indices = verdict == Verdict::ignores_indices,
                    .data_in_buffers = trial.buffers().disputed()});

  if (verdict == Verdict::inconclusive && !clearance.obstacle) {
    clearance.obstacle =
        "the check for mixing was inconclusive, which happens when the loss function draws random "
        "numbers outside torch or keeps a state of its own";
  }
  clearance.settled = verdict != Verdict::postponed;
  due_ = !clearance.settled;
  if (clearance.settled) {
    for (const auto& [name, value] : trial.buffers().first()) {
      cleared_buffers_.insert(name);
    }
  }
  co_return clearance;
}

}  // namespace shoal::independence
