#include "src/mechanism/run.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <bit>
#include <nlohmann/json.hpp>

#include "privacy/base/require.h"
#include "privacy/ledger/summary.h"
#include "privacy/random/keys.h"
#include "src/clipping/clipper.h"

namespace shoal::detail {
namespace {

// The words of a step's meeting.
enum StepWord : std::size_t {
  kStepWord,
  kSensitivityWord,
  kChecksumWord,
  kChargedWord,
  kExamplesWord,
  kVoidsWord,
  kStopWord,
};

bool any_rank_says(const Meeting& meeting, StepWord word) {
  return std::ranges::any_of(meeting.words, [&](const Words& words) { return words[word] != 0; });
}

void warn_about_seeded_key() {
  Report report;
  report.mark_insecure();
  warn(report.warnings.front());
}

}  // namespace

Run::Run(const Plan& plan, const World& world, const RunOptions& options)
    : world_(world),
      communicator_(world),
      size_(options.size),
      sum_options_(options.sum_options),
      record_{.info = {plan, options.purpose, options.clipping}} {
  communicator_.together("starting the run", [&] {
    shares_.emplace(plan.sampling(), world, options.shard, options.physical_batch_size);
  });

  if (world.size() > 1) {
    Settings settings{
        {"clipping or clip_norm", options.clipping},
        {"type of the sum", text(sum_options_.dtype(), " on ", sum_options_.device().type())}};
    std::ranges::copy(shares_->settings(), std::back_inserter(settings));
    std::ranges::copy(options.settings, std::back_inserter(settings));
    settings.emplace_back("size of the sum", std::to_string(size_));
    auto differences =
        plan.differences(Plan::from_json(communicator_.broadcast_text(plan.to_json())));
    std::ranges::copy(differences_from_first(world, settings), std::back_inserter(differences));
    refuse_differences(world, differences);
  }

  use_key(world.shared_key(key_for_new_run(options.key.value_or(Key()))), std::nullopt);
  record_.info.secure = key_->secure();
  communicator_.together("opening the ledger", [&] {
    if (!key_->secure()) {
      warn_about_seeded_key();
    }
    if (world.rank() == 0) {
      writer_.emplace(options.ledger, record_.info);
    }
  });
}

void Run::use_key(const Key& key, const std::optional<OrderSeed>& order_seed) {
  key_ = key;
  source_.emplace(plan().sampling(), key, order_seed);
  noise_.emplace(key);
}

Release Run::step(const Contributions& contributions) {
  require_idle();
  if (steps_taken_ >= plan().steps()) {
    throw PrivacyError(text("the plan's ", plan().steps(), " steps are used up, and another would ",
                            "exceed its epsilon. Loop while not `done`, or make a longer plan"));
  }
  stepping_ = true;
  const auto finish = c10::make_scope_exit([&] { stepping_ = false; });

  Release release;
  try {
    const Meeting meeting = communicator_.meet(
        "step", [&](Words& words) { contribute(contributions, release.draw, words); });
    require_sound_step(meeting, contributions, release.draw);
    communicator_.sum_into_own_slice(buffer_);

    // From here on the draw is spent, whatever happens.
    has_released_ = true;
    add_noise(steps_taken_++, contributions.sensitivity);
    communicator_.gather_slices(buffer_);
  } catch (...) {
    // It may hold a sum without noise, or be in use by a collective that timed out.
    buffer_.reset();
    throw;
  }
  release.noisy_mean = buffer_.narrow(0, 0, size_);
  return release;
}

void Run::contribute(const Contributions& contributions, Draw& draw, Words& words) {
  words[kStepWord] = steps_taken_;
  words[kSensitivityWord] = std::bit_cast<std::int64_t>(contributions.sensitivity);
  // Read last, so that a request made during this step ends the run after it.
  const auto report_stop = c10::make_scope_exit([&] { words[kStopWord] = stop_requested_; });
  try {
    words[kChecksumWord] = contributions.prepare();
    if (writer_) {
      writer_->charge(steps_taken_);
      words[kChargedWord] = 1;
    }
    draw = shares_->draw(*source_, steps_taken_);
    clear_buffer();
    const at::Tensor sum = buffer_.narrow(0, 0, size_);
    for (const at::Tensor& indices : shares_->cut(draw.share)) {
      words[kExamplesWord] += contributions.add(indices, sum);
    }
  } catch (const clipping::UnsafeModel& error) {
    if (error.voids_earlier_steps() && steps_taken_ > 0) {
      words[kVoidsWord] = 1;
      void_guarantee();
    }
    throw;
  }
}

void Run::clear_buffer() {
  if (buffer_.defined() && buffer_.storage().use_count() == 1) {
    buffer_.zero_();
    return;
  }
  // Whoever kept the last release must see neither it change nor a sum without noise.
  buffer_.reset();
  const std::int64_t slice = (size_ + world_.size() - 1) / world_.size();
  buffer_ = at::zeros({slice * world_.size()}, sum_options_);
}

void Run::require_sound_step(const Meeting& meeting, const Contributions& contributions,
                             const Draw& draw) {
  stop_agreed_ = stop_agreed_ || any_rank_says(meeting, kStopWord);
  if (any_rank_says(meeting, kChargedWord)) {
    record_.charged = steps_taken_ + 1;
  }
  if (any_rank_says(meeting, kVoidsWord)) {
    void_guarantee();
  }
  meeting.throw_if_failed();

  const auto require_same = [&](StepWord word, std::string_view subject) {
    if (const auto ranks = meeting.ranks_unlike_first(word); !ranks.empty()) {
      throw PrivacyError(text(subject, " on ", name_ranks(ranks), " differs from rank 0's, so the ",
                              "ranks no longer run one mechanism. Nothing was released"));
    }
  };
  require_same(kStepWord, "the step's number");
  require_same(kSensitivityWord, "the clipping bound");
  if (!meeting.ranks_unlike_first(kChecksumWord).empty()) {
    contributions.explain_divergence();
  }
  require_same(kChecksumWord, "the model");

  std::vector<Tally> tallies;
  tallies.reserve(meeting.words.size());
  for (const Words& words : meeting.words) {
    tallies.push_back({.examples = words[kExamplesWord]});
  }
  shares_->enforce(draw, tallies);
}

void Run::add_noise(std::int64_t step, double sensitivity) {
  const at::Tensor slice = communicator_.own_slice(buffer_);
  noise_->add_to(slice, {.step = static_cast<std::uint64_t>(step),
                         .offset = slice.storage_offset(),
                         .stddev = plan().noise_multiplier_at(step) * sensitivity,
                         .scale = 1 / static_cast<double>(batch_size(plan().sampling()))});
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

ResumePoint Run::resume_point() {
  return {writer_.value().position(), source_->order_seed()};
}

void Run::resume(const ResumePoint& point, bool assume_no_lost_steps) {
  nlohmann::json resumed;
  communicator_.together("resuming the run", [&] {
    if (!writer_) {
      return;
    }
    const std::int64_t steps = writer_->resume(point.position, assume_no_lost_steps);
    half_resumed_ = true;
    if (std::holds_alternative<BallsInBins>(plan().sampling())) {
      // New bins in mid-epoch could take a record twice.
      const std::int64_t epoch = steps_per_epoch(plan().sampling());
      writer_->skip_to((steps + epoch - 1) / epoch * epoch);
    }
    resumed = {{"position", writer_->position().to_json()}, {"order", point.order_seed}};
  });
  half_resumed_ = true;
  resumed = nlohmann::json::parse(communicator_.broadcast_text(resumed.dump()));
  use_key(world_.shared_key(with_fresh_entropy(*key_)), resumed.at("order").get<OrderSeed>());

  const auto position = ledger::Position::from_json(resumed.at("position").get<std::string>());
  steps_taken_ = record_.charged = position.steps;
  record_.info.secure = position.secure;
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
  buffer_.reset();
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
  return shares_->cut(shares_->draw(*source_, step).share);
}

}  // namespace shoal::detail
