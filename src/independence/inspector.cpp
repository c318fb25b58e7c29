#include "src/independence/inspector.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <bit>
#include <chrono>

#include "src/clipping/clipped_example.h"
#include "src/clipping/graph/trace.h"
#include "src/compat/interception.h"
#include "src/compat/kernel_switches.h"
#include "src/independence/mixing.h"
#include "src/independence/training_mode.h"
#include "src/independence/user_rules.h"
#include "src/model/random_state.h"
#include "src/model/stale_model.h"

namespace shoal::independence {
namespace {

constexpr std::uint64_t kStepsBetweenChecks = 256;

// Often at first, as a fault behind a weight that starts at zero shows only after an update.
bool is_check_step(std::uint64_t steps_done) {
  return steps_done % kStepsBetweenChecks == 0 || std::has_single_bit(steps_done);
}

// What no way of clipping can make up for.
Causes causes_in(const provenance::Findings& findings) {
  return {.earlier_data = findings.earlier_data,
          .other_records = findings.other_records,
          .running_statistics = findings.running_statistics};
}

// The coin that may have led the training call to what is in doubt, for the experiment to repeat.
std::optional<double> coin_behind(const Doubt* doubt, const Novelty& novelty) {
  if (doubt == nullptr) {
    return std::nullopt;
  }
  const auto found = doubt->coins.find(doubt->mixing.empty() ? novelty.new_exit(*doubt).value_or("")
                                                             : doubt->mixing);
  return found == doubt->coins.end() ? std::nullopt : std::optional(found->second);
}

// The halves take turns. The shortest and the longest example make the most padding, so where the
// sizes are known, those two are always in it.
at::Tensor telling_half(const at::Tensor& indices, const std::vector<std::int64_t>& sizes,
                        std::int64_t round) {
  const std::int64_t count = indices.numel();
  std::set<std::int64_t> positions;
  if (std::ssize(sizes) == count) {
    const auto [shortest, longest] = std::ranges::minmax_element(sizes);
    positions = {shortest - sizes.begin(), longest - sizes.begin()};
  }
  for (std::int64_t i = 0; std::ssize(positions) < count / 2; ++i) {
    positions.insert(round % 2 == 0 ? count - 1 - i : i);
  }
  return indices.index_select(0, at::tensor(std::vector(positions.begin(), positions.end())));
}

}  // namespace

Inspector::Inspector(const Model& model, const model::Parameters& parameters, Calls& calls,
                     PassListener& passes, const Plan& plan, Independence required,
                     bool releases_losses)
    : model_(model),
      parameters_(parameters),
      slots_(parameters.slots()),
      planned_steps_(plan.steps()),
      required_(required),
      releases_losses_(releases_losses),
      state_(model, parameters, {provenance::holds_data, provenance::forget_shadow}),
      caller_(calls, model, state_, passes, dataset_size(plan.sampling())) {
  compat::claim_dispatch_key();
}

void Inspector::begin_step(std::int64_t step) {
  using Watches = model::BufferCopies::Watches;
  if (refusal_) {
    throw UnsafeModel(*refusal_);
  }
  step_ = step;
  // Also in the last step, so that no run ends long after an experiment.
  const bool on_schedule = is_check_step(steps_done_) || step + 1 == planned_steps_;
  due_ = due_ || on_schedule;
  in_training_ = {};
  independence_ = Independence::traced;
  // This one is certain, so mending the model may lift it.
  if (const Causes named{.batch_coupled_layers = model_.batch_coupled_layers()}; named.any()) {
    throw UnsafeModel(named, /*voids_earlier_steps=*/false);
  }
  refuse_if_unsafe({});
  state_.remember(on_schedule ? Watches::verified : Watches::trusted);
}

void Inspector::begin_batch(const Key& key, bool size_recurs) {
  size_recurs_ = size_recurs;
  key_of_batch_ = key;
  seed_random_state();
}

void Inspector::seed_random_state() const {
  model::seed_random_state(model_, slots_[0].parameter.device(), key_of_batch_.value());
}

void Inspector::end_step() {
  ++steps_done_;
  model::Changes kept = in_training_.first();
  std::erase_if(kept, [&](const auto& change) { return !cleared_.contains(change.first); });
  state_.apply(kept);
}

void Inspector::refuse_if_unsafe(Causes causes, const Names& reached_by_data,
                                 const Names& disputed) {
  causes.new_buffers = state_.new_buffers();
  causes.changed_parameters = state_.changed_parameters();
  causes.data_in_other_state = state_.data_in_other_state();
  for (const Names& names : {reached_by_data, disputed}) {
    for (const std::string& name : names) {
      (state_.is_parameter(name) ? causes.data_in_parameters : causes.data_in_buffers).insert(name);
    }
  }
  // What provenance can see, it finds in the first call that has it, before anything is released.
  const bool may_be_old =
      (causes.mixing && causes.mixing_at.empty() && !causes.came_with_novelty) ||
      (causes.ignores_indices && !causes.came_with_novelty) || !causes.changed_parameters.empty() ||
      std::ranges::any_of(disputed, [&](const std::string& name) {
        return !reached_by_data.contains(name) &&
               (cleared_.contains(name) || state_.missed_buffers().contains(name));
      });
  if (causes.any()) {
    throw UnsafeModel(refusal_.emplace(causes, may_be_old && step_ > 0));
  }
}

bool Inspector::is_in_doubt(const provenance::Findings& findings) const {
  return !findings.mixing.empty() || novelty_.new_exit(findings) || novelty_.has_new_size(findings);
}

void Inspector::note_level(const provenance::Findings& findings) {
  if (findings.values_left.empty()) {
    return;
  }
  independence_ = Independence::tested;
  if (independence_ < required_) {
    throw PrivacyError(
        "require is 'traced', but the data went where it cannot be traced: " +
        findings.values_left +
        ". Keep the data in torch tensors, from the dataset to the losses, or require 'tested'.");
  }
}

Task<std::optional<Doubt>> Inspector::train(at::Tensor indices, UseLosses use) {
  co_await caller_.turn();
  // One example has nothing to mix with.
  const bool is_batch = indices.numel() > 1;
  std::optional<TrainingMode> mode(std::in_place, is_batch);
  std::optional<compat::AttentionWithoutPlans> attention;
  if (is_batch && !size_recurs_ && on_device()) {
    attention.emplace();
  }
  Answer answer = co_await caller_.answer_for(indices);
  mode->end_if_unused();
  const provenance::Findings& findings = answer.findings;
  Causes causes = causes_in(findings);
  const bool in_doubt = is_batch && is_in_doubt(findings);
  if (in_training_.calls() == 0) {
    model::refuse_losses_of_a_copy(answer.losses, slots_);
  }
  if (!in_doubt && !causes.any()) {
    use(answer.losses);
  }
  answer.losses.reset();
  mode.reset();
  attention.reset();

  const model::CallEffects effects = caller_.end_call();
  in_training_.add(effects.changes);
  refuse_if_unsafe(std::move(causes), effects.reached_by_data, in_training_.disputed());
  if (in_doubt) {
    seed_random_state();
    co_return findings;
  }

  for (const auto& [name, value] : in_training_.first()) {
    due_ = due_ || !cleared_.contains(name);
  }
  if (!is_batch && !findings.losses_followed && findings.drew_integers) {
    co_await check_single_examples(indices);
  }
  note_level(findings);
  co_return std::nullopt;
}

// Where no batch has two examples, this is the only way to see that the indices are ignored.
Task<> Inspector::check_single_examples(at::Tensor index) {
  if (!unfollowed_example_) {
    co_return;
  }
  const at::Tensor other = std::exchange(*unfollowed_example_, index);
  if (!other.defined() || other.equal(index)) {
    co_return;
  }
  checking_ = true;
  const auto stop_checking = c10::make_scope_exit([this] { checking_ = false; });
  Trial trial(caller_, model_, slots_, {}, nullptr);
  const Measurement first = co_await trial.measure(other, 0);
  const Measurement second = co_await trial.measure(index, 0);
  trial.restore_random_state();
  const double norm = clipping::norm_of(first.gradient);
  Causes causes;
  causes.ignores_indices = norm > 0 && std::isfinite(norm) &&
                           distance_between(first.gradient, second.gradient).absolute == 0;
  refuse_if_unsafe(std::move(causes));
  unfollowed_example_.reset();
}

bool Inspector::on_device() const {
  return compat::is_treated_as_device(slots_[0].parameter.device());
}

// A device has only the memory for a batch as it is trained. So there the whole batch keeps its
// autocast, and the sharper comparison in float32 takes half of it.
Task<Clearance> Inspector::check(at::Tensor indices, double clip_norm, const Doubt* doubt) {
  checking_ = true;
  const auto stop_checking = c10::make_scope_exit([this] { checking_ = false; });
  const std::int64_t round = checks_done_++;
  Experiment whole = co_await experiment(indices, round, on_device(), clip_norm, doubt);
  if (on_device() && whole.met_autocast && whole.clearance.settled && indices.numel() >= 4) {
    const Experiment half = co_await experiment(telling_half(indices, whole.sizes, round), round,
                                                /*keeps_autocast=*/false, clip_norm, doubt);
    if (!whole.clearance.obstacle) {
      whole.clearance.obstacle = half.clearance.obstacle;
    }
  }
  due_ = !whole.clearance.settled;
  co_return whole.clearance;
}

Task<double> Inspector::seconds_of_plain_pass(at::Tensor indices) {
  checking_ = true;
  Trial trial(caller_, model_, slots_, {.keeps_autocast = true}, nullptr);
  const auto clean_up = c10::make_scope_exit([&] {
    checking_ = false;
    trial.restore_random_state();
  });
  const auto start = std::chrono::steady_clock::now();
  const Measurement pass = co_await trial.measure(std::move(indices), 0);
  // It waits for the device.
  clipping::norm_of(pass.gradient);
  co_return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Task<Inspector::Experiment> Inspector::experiment(at::Tensor indices, std::int64_t round,
                                                  bool keeps_autocast, double clip_norm,
                                                  const Doubt* doubt) {
  due_ = true;
  Experiment result;
  Clearance& clearance = result.clearance;
  bool has_user_rule = false;
  bool uses_batch_statistics = false;
  const auto trace_graph = [&](const at::Tensor& losses, const SteadyMode& steady) {
    const auto at_line = [&](std::optional<std::uint64_t> node_number) {
      const std::string line = node_number ? steady.line_of(*node_number) : "";
      return line.empty() ? line : " (at " + line + ")";
    };
    try {
      const clipping::Trace trace = clipping::trace_layouts(losses, slots_);
      has_user_rule = trace.has_user_rule;
      if (const compat::Node node = trace.costly_replay) {
        clearance.costly_replay = node.name() + at_line(node.number());
      }
    } catch (const clipping::MixesExamples&) {
      uses_batch_statistics = true;
    } catch (const clipping::Unsupported& cause) {
      clearance.obstacle = cause.what() + at_line(cause.node_number());
    }
  };
  Trial trial(caller_, model_, slots_,
              {coin_behind(doubt, novelty_), keeps_autocast, model_.current_line}, trace_graph);
  const auto clean_up = [&, parameter_sums = state_.parameter_sums()] {
    trial.restore_random_state();
    state_.compare_parameter_sums(parameter_sums);
  };

  Verdict verdict = Verdict::mixing;
  try {
    MixingCheck mixing(trial, std::move(indices), round, clip_norm);
    co_await mixing.measure_batch();
    // Such a model may not even run on one example.
    if (!uses_batch_statistics) {
      verdict = co_await mixing.compare_with_examples();
    }
    if (releases_losses_ && !mixing.losses_agree()) {
      clearance.obstacle =
          "an example has another loss alone than in a batch, and private_loss releases the losses";
    }
    if (verdict == Verdict::independent && has_user_rule) {
      const bool rules_hold = co_await graph_matches_autograd(trial, mixing.indices(), parameters_);
      if (!rules_hold) {
        clearance.obstacle = "a registered rule gives other gradients than autograd";
      }
    }
  } catch (...) {
    caller_.end_pass();
    clean_up();
    throw;
  }
  clean_up();

  const provenance::Findings& seen = trial.first_findings();
  Causes causes = causes_in(seen);
  causes.earlier_data = trial.earlier_data();
  causes.mixing = verdict == Verdict::mixing;
  causes.mixing_at = seen.mixing;
  causes.ignores_indices = verdict == Verdict::ignores_indices;
  causes.came_with_novelty = novelty_.new_exit(seen) || novelty_.is_first_with_padding(seen);
  refuse_if_unsafe(std::move(causes), trial.reached_by_data(), trial.changes().disputed());

  clearance.settled = verdict != Verdict::postponed;
  result.met_autocast = trial.met_autocast();
  result.sizes = seen.sizes;
  if (!clearance.settled) {
    co_return result;
  }
  for (const auto& [name, value] : trial.changes().first()) {
    cleared_.insert(name);
  }
  std::optional<std::string> obstacle;
  if (verdict == Verdict::inconclusive) {
    obstacle =
        "the check for mixing was inconclusive, which happens when the loss function draws random "
        "numbers outside torch or keeps a state of its own";
  } else {
    obstacle = obstacle_after(seen, doubt);
  }
  if (!clearance.obstacle) {
    clearance.obstacle = obstacle;
  }
  co_return result;
}

// After an experiment that found no difference.
std::optional<std::string> Inspector::obstacle_after(const provenance::Findings& seen,
                                                     const Doubt* doubt) {
  const std::string& mixing = doubt != nullptr && seen.mixing.empty() ? doubt->mixing : seen.mixing;
  if (!mixing.empty()) {
    return "several examples' values meet in " + mixing;
  }
  novelty_.cover_exits(seen);
  novelty_.cover_sizes(seen);
  if (doubt == nullptr) {
    return std::nullopt;
  }
  // Chance may have given the training call other sizes, which says nothing of the records.
  novelty_.cover_sizes(*doubt);
  if (const auto exit = novelty_.new_exit(*doubt)) {
    return "data left torch (" + *exit + ") in a way that the check could not repeat";
  }
  return std::nullopt;
}

}  // namespace shoal::independence
