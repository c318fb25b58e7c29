#include "src/mechanism/run.h"

#include <ATen/ATen.h>

#include <nlohmann/json.hpp>

#include "privacy/base/require.h"
#include "privacy/ledger/summary.h"
#include "privacy/noise/correlation.h"
#include "privacy/random/keys.h"
#include "shoal/privacy/errors.h"

namespace shoal::detail {
namespace {

// Faulting in a sum's pages anew shows in the step of a small model. A large one's is better given
// up while the activations need the memory, as plain training gives up its gradients.
constexpr std::size_t kMostKeptBytes = std::size_t{32} << 20;

void warn_about_seeded_key() {
  Report report;
  report.mark_insecure();
  warn(report.warnings.front());
}

}  // namespace

Run::Run(const Plan& plan, const CommonOptions& common, const SumOptions& sum)
    : world_(common.world),
      communicator_(world_),
      size_(sum.size),
      sum_options_(sum.type),
      record_{.info = {plan, sum.purpose, sum.clipping, true, sum.independence}} {
  communicator_.together("starting the run", [&] {
    communicator_.warn_of_backends(sum_options_.device());
    shares_.emplace(plan.sampling(), world_, common.shard, sum.physical_batch_size);
  });

  if (world_.size() > 1) {
    Settings settings{
        {"clipping or clip_norm", sum.clipping},
        {"type of the sum", text(sum_options_.dtype(), " on ", sum_options_.device().type())}};
    std::ranges::copy(shares_->settings(), std::back_inserter(settings));
    std::ranges::copy(sum.settings, std::back_inserter(settings));
    settings.emplace_back("size of the sum", std::to_string(size_));
    const Plan first_plan = Plan::from_json(communicator_.broadcast_text(plan.to_json()));
    auto differences = plan.differences_beyond_rounding(first_plan);
    std::ranges::copy(differences_from_first(world_, settings), std::back_inserter(differences));
    refuse_differences(world_, differences);
    adopt(first_plan);
  }

  use_key(world_.shared_key(key_for_new_run(common.key.value_or(Key()))), std::nullopt);
  record_.info.secure = key_->secure();
  communicator_.together("opening the ledger", [&] {
    if (!key_->secure()) {
      warn_about_seeded_key();
    }
    if (world_.rank() == 0) {
      writer_.emplace(common.ledger, record_.info);
    }
  });
}

void Run::adopt(const Plan& plan) {
  // An equal plan of its own has worked out its epsilon already.
  if (plan != record_.info.plan) {
    record_.info.plan = plan;
  }
}

void Run::use_key(const Key& key, const std::optional<OrderSeed>& order_seed) {
  key_ = key;
  source_.emplace(plan().sampling(), period_of(plan().noise()), key, order_seed);
  noise_.emplace(key, weights_of(plan().noise()), steps_taken_);
}

OpenStep Run::begin(double sensitivity) {
  require_idle();
  if (steps_taken_ >= plan().steps()) {
    throw PrivacyError(text("the plan's ", plan().steps(), " steps are used up, and another would ",
                            "exceed its epsilon. Loop while not `done`, or make a longer plan"));
  }
  return {*this, sensitivity};
}

at::Tensor Run::take_empty_buffer() {
  // Whoever kept the last release must see neither it change nor a sum without noise.
  if (at::Tensor last = std::move(last_release_);
      last.defined() && last.storage().use_count() == 1) {
    last.zero_();
    return last;
  }
  const std::int64_t slice = (size_ + world_.size() - 1) / world_.size();
  return at::zeros({slice * world_.size()}, sum_options_);
}

void Run::keep_for_next_step(const at::Tensor& buffer) {
  if (buffer.is_cpu() && buffer.nbytes() < kMostKeptBytes) {
    last_release_ = buffer;
  }
}

void Run::void_guarantee() {
  if (!record_.void_reason.empty()) {
    return;
  }
  record_.void_reason =
      "a check found that the model lets examples affect one another, after steps were released";
  try {
    if (writer_) {
      writer_->void_run(record_.void_reason);
    }
  } catch (const FileError& error) {
    warn(text("The guarantee is void, but the ledger does not say so yet: ", error.what()));
  }
}

void Run::record_outside_updates() {
  record_.info.outside_updates = true;
  try {
    if (writer_) {
      writer_->record_outside_updates();
    }
  } catch (const std::runtime_error& error) {  // The disk is full, or a budget refuses the run.
    warn(text("The ledger does not yet say that weights were trained without noise: ",
              error.what()));
  }
}

void Run::give_back_first_step() {
  record_.charged = 0;
  if (writer_) {
    writer_->give_back_first_step();
  }
}

ResumePoint Run::resume_point() {
  return {writer_.value().position(), source_->order_seed()};
}

void Run::resume(const ResumePoint& point, const Plan& saved_plan, bool assume_no_lost_steps) {
  nlohmann::json resumed;
  communicator_.together("resuming the run", [&] {
    if (!writer_) {
      return;
    }
    const std::int64_t steps = writer_->resume(point.position, saved_plan, assume_no_lost_steps);
    half_resumed_ = true;
    const std::int64_t interval =
        resume_interval(saved_plan.sampling(), period_of(saved_plan.noise()));
    writer_->skip_to((steps + interval - 1) / interval * interval);
    resumed = {{"position", writer_->position().to_json()}, {"order", point.order_seed}};
  });
  half_resumed_ = true;
  resumed = nlohmann::json::parse(communicator_.broadcast_text(resumed.dump()));
  const Key fresh_key = world_.shared_key(with_fresh_entropy(*key_));

  const auto position = ledger::Position::from_json(resumed.at("position").get<std::string>());
  adopt(saved_plan);
  steps_taken_ = record_.charged = position.steps;
  use_key(fresh_key, resumed.at("order").get<OrderSeed>());
  record_.lost_steps = position.lost_steps;
  record_.info.secure = position.secure;
  record_.info.independence = position.independence;
  record_.info.outside_updates = position.outside_updates;
  record_.assumed_no_lost_steps = position.assumed_no_lost_steps;
  record_.void_reason = position.void_reason;
  // A request that stopped this engine's earlier steps is done with. One made at start-up stands.
  if (std::exchange(has_released_, false)) {
    stop_requested_ = stop_agreed_ = false;
  }
  half_resumed_ = false;
}

void Run::close() {
  if (stepping_) {
    throw std::logic_error("the run cannot be closed while a step is in progress");
  }
  record_.open = false;
  last_release_.reset();
  if (writer_) {
    writer_->close();
  }
}

void Run::require_idle() const {
  if (stepping_) {
    throw std::logic_error("a step is in progress: your function must not step, save or load");
  }
  if (!record_.open) {
    throw PrivacyError("the run is closed. To go on, load its checkpoint into a new engine");
  }
  if (half_resumed_) {
    throw PrivacyError("resuming failed half-way. Load the checkpoint into a new engine");
  }
}

bool Run::done() const {
  return steps_taken_ >= plan().steps() || !record_.open ||
         (world_.size() == 1 ? stop_requested_.load() : stop_agreed_);
}

Report Run::report() const {
  return writer_ ? writer_->report() : ledger::report_on(record_);
}

std::vector<at::Tensor> Run::physical_batches(std::int64_t step) const {
  require(step < plan().steps(), "step must be below the plan's ", plan().steps(), " steps, got ",
          step);
  return shares_->cut(shares_->draw(source_->batch_at(step)).share);
}

}  // namespace shoal::detail
