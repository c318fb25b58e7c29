#include "src/mechanism/open_step.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <bit>

#include "privacy/base/require.h"
#include "privacy/random/keys.h"
#include "shoal/privacy/errors.h"
#include "src/compat/light_views.h"
#include "src/distributed/model_copies.h"
#include "src/mechanism/run.h"

namespace shoal::detail {
namespace {

// What each rank tells the others at the end of a step.
enum StepWord : std::size_t {
  kStepWord,
  kSensitivityWord,
  kChecksumWord,
  kChargedWord,
  kExamplesWord,
  kVoidsWord,
  kStopWord,
  kIndependenceWord,
  kRefusedWord,
  kOutsideUpdatesWord,
};

bool any_rank_says(const Meeting& meeting, StepWord word) {
  return std::ranges::any_of(meeting.words, [&](const Words& words) { return words[word] != 0; });
}

bool is_refusal(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const PrivacyError&) {
    return true;
  } catch (...) {
    return false;
  }
}

// With different weights, a record's gradient would depend on its rank, and so on the other
// records. Buffers are left out: a cache may grow on one rank and not on another.
void require_same_weights(const model::Parameters& parameters, const World& world) {
  const ReplicaCheck check = compare_replicas(world, weights_of(parameters, Weights::unsharded));
  if (!check) {
    throw PrivacyError(check.message +
                       ", so the step was not released. Give every rank the same optimizer and "
                       "schedule, and change weights only in the same way on all of them");
  }
}

}  // namespace

OpenStep::OpenStep(Run& run, double sensitivity) : run_(&run), sensitivity_(sensitivity) {
  words_[kStepWord] = run.steps_taken_;
  words_[kSensitivityWord] = std::bit_cast<std::int64_t>(sensitivity);
  run.stepping_ = true;
}

OpenStep::OpenStep(OpenStep&& other) noexcept
    : run_(std::exchange(other.run_, nullptr)),
      sensitivity_(other.sensitivity_),
      words_(other.words_),
      draw_(std::move(other.draw_)),
      batches_(std::move(other.batches_)),
      buffer_(std::move(other.buffer_)),
      stretches_(std::move(other.stretches_)),
      shards_(std::move(other.shards_)),
      weights_(other.weights_) {}

OpenStep::~OpenStep() {
  abandon();
}

Run& OpenStep::run() const {
  if (run_ == nullptr) {
    throw std::logic_error("this step has been released or abandoned; begin another");
  }
  return *run_;
}

void OpenStep::reshape(std::int64_t size, const at::TensorOptions& type, double sensitivity) {
  Run& run = this->run();
  if (batches_) {
    throw std::logic_error("the sum cannot be reshaped once the batch is drawn");
  }
  if (size != run.size_ || !type.type_equal(run.sum_options_)) {
    run.size_ = size;
    run.sum_options_ = type;
    run.last_release_.reset();
  }
  sensitivity_ = sensitivity;
  words_[kSensitivityWord] = std::bit_cast<std::int64_t>(sensitivity);
}

Key OpenStep::key_for_own_draws(std::int64_t part) const {
  const Run& run = this->run();
  const Key of_step = derive_key(*run.key_, "own draws", run.steps_taken_);
  return derive_key(derive_key(of_step, "rank", run.world().rank()), "part", part);
}

const std::vector<at::Tensor>& OpenStep::batches() {
  Run& run = this->run();
  if (!batches_) {
    if (run.writer_) {
      run.writer_->charge(run.steps_taken_);
      words_[kChargedWord] = 1;
    }
    draw_ = run.shares_->draw(run.source_->batch_at(run.steps_taken_));
    batches_ = run.shares_->cut(draw_.share);
  }
  return *batches_;
}

at::Tensor OpenStep::sum() {
  batches();
  if (!buffer_.defined()) {
    buffer_ = run().take_empty_buffer();
  }
  return compat::light_view(buffer_, {run().size_}, {1});
}

void OpenStep::count(std::int64_t records) {
  run();
  words_[kExamplesWord] += records;
}

void OpenStep::add_shards(std::vector<Stretch> stretches_of_sum, Portion shards) {
  run();
  stretches_ = std::move(stretches_of_sum);
  shards_ = std::move(shards);
}

void OpenStep::compare_weights(const model::Parameters& parameters) {
  if (run().world().size() == 1) {
    return;
  }
  weights_ = &parameters;
  words_[kChecksumWord] = checksum_of_weights(parameters, Weights::unsharded, run().steps_taken());
  words_[kChecksumWord] ^= parameters.fingerprint();
}

void OpenStep::set_independence(Independence level) {
  run();
  words_[kIndependenceWord] = static_cast<std::int64_t>(level);
}

void OpenStep::record_independence(Run& run, const Meeting& meeting) {
  Independence weakest = run.record_.info.independence;
  for (const Words& words : meeting.words) {
    weakest = std::min(weakest, static_cast<Independence>(words[kIndependenceWord]));
  }
  if (weakest == run.record_.info.independence) {
    return;
  }
  run.communicator_.together("recording the independence", [&] {
    if (run.writer_) {
      run.writer_->lower_independence(weakest);
    }
  });
  run.record_.info.independence = weakest;
}

void OpenStep::void_earlier_steps() {
  if (run().steps_taken() > 0) {
    words_[kVoidsWord] = 1;
    run().void_guarantee();
  }
}

Release OpenStep::release() && {
  try {
    sum();
  } catch (...) {
    abandon();
    throw;
  }
  Run& run = *std::exchange(run_, nullptr);
  const auto finish = c10::make_scope_exit([&] { run.stepping_ = false; });
  // If this throws, the buffer is dropped: it may hold a sum without noise, or be in use by a
  // collective that timed out.
  const at::Tensor buffer = std::move(buffer_);
  std::vector<Portion> portions{{run.world(), buffer, {{.length = buffer.numel()}}}};
  if (shards_) {
    portions[0].stretches = std::move(stretches_);
    portions.push_back(*std::exchange(shards_, std::nullopt));
  }

  const Meeting meeting = meet(run, nullptr);
  meeting.throw_if_failed();
  require_one_mechanism(run, meeting);
  record_independence(run, meeting);
  for (const Portion& portion : portions) {
    Communicator(portion.ranks).sum_into_own_slice(portion.values);
  }

  // From here on the draw is spent, whatever happens.
  run.has_released_ = true;
  const std::int64_t step = run.steps_taken_++;
  for (const Portion& portion : portions) {
    add_noise(run, step, portion);
    Communicator(portion.ranks).gather_slices(portion.values);
  }
  run.keep_for_next_step(buffer);
  return {buffer.narrow(0, 0, run.size_), std::move(draw_)};
}

// To this rank's slice only, so each value gets it once.
void OpenStep::add_noise(Run& run, std::int64_t step, const Portion& portion) const {
  const at::Tensor slice = Communicator(portion.ranks).own_slice(portion.values);
  const double stddev = run.plan().noise_multiplier_at(step) * sensitivity_;
  const double scale = 1 / static_cast<double>(batch_size(run.plan().sampling()));
  for (const auto& [offset, length, position] : portion.stretches) {
    const std::int64_t begin = std::max(offset, slice.storage_offset());
    const std::int64_t end = std::min(offset + length, slice.storage_offset() + slice.numel());
    if (begin < end) {
      run.noise_->add_to(portion.values.slice(0, begin, end),
                         {.step = static_cast<std::uint64_t>(step),
                          .offset = position + begin - offset,
                          .stddev = stddev,
                          .scale = scale});
    }
  }
}

void OpenStep::abandon() noexcept {
  if (run_ == nullptr) {
    return;
  }
  Run& run = *std::exchange(run_, nullptr);
  buffer_.reset();
  shards_.reset();
  const std::exception_ptr failure = std::current_exception();
  words_[kRefusedWord] = failure && is_refusal(failure) ? 1 : 0;
  try {
    meet(run, failure ? failure : std::make_exception_ptr(Abandoned()));
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // The first error is the one to report. A lost connection fails the next collective too.
  }
  run.stepping_ = false;
}

Meeting OpenStep::meet(Run& run, std::exception_ptr failure) {
  // Read last, so that a request made during this step ends the run after it.
  words_[kStopWord] = run.stop_requested_;
  words_[kOutsideUpdatesWord] = run.record_.info.outside_updates;
  Meeting meeting = run.communicator_.meet("step", words_, std::move(failure));
  run.stop_agreed_ = run.stop_agreed_ || any_rank_says(meeting, kStopWord);
  if (any_rank_says(meeting, kChargedWord)) {
    run.record_.charged = run.steps_taken_ + 1;
  }
  if (any_rank_says(meeting, kRefusedWord) && run.steps_taken_ == 0) {
    run.give_back_first_step();
  }
  if (any_rank_says(meeting, kOutsideUpdatesWord)) {
    run.record_outside_updates();
  }
  if (any_rank_says(meeting, kVoidsWord)) {
    run.void_guarantee();
  }
  return meeting;
}

void OpenStep::require_one_mechanism(const Run& run, const Meeting& meeting) const {
  const auto require_same = [&](StepWord word, std::string_view subject) {
    if (const auto ranks = meeting.ranks_unlike_first(word); !ranks.empty()) {
      throw PrivacyError(text(subject, " on ", name_ranks(ranks), " differs from rank 0's, so the ",
                              "ranks no longer run one mechanism. Nothing was released"));
    }
  };
  require_same(kStepWord, "the step's number");
  require_same(kSensitivityWord, "the clipping bound");
  if (weights_ != nullptr && !meeting.ranks_unlike_first(kChecksumWord).empty()) {
    require_same_weights(*weights_, run.world());
  }
  require_same(kChecksumWord, "the model, or which of its parameters are frozen,");

  std::vector<Tally> tallies;
  tallies.reserve(meeting.words.size());
  for (const Words& words : meeting.words) {
    tallies.push_back({.examples = words[kExamplesWord]});
  }
  run.shares_->enforce(draw_, tallies);
}

}  // namespace shoal::detail
