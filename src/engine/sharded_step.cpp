#include "src/engine/sharded_step.h"

#include <ATen/ATen.h>

#include <map>

#include "privacy/base/text.h"
#include "shoal/privacy/errors.h"
#include "src/distributed/model_copies.h"

namespace shoal::detail {
namespace {

enum OpeningWord : std::size_t { kTrainedWord, kPlaceWord, kShardsWord };

void require_one_model(const Meeting& meeting) {
  if (const auto ranks = meeting.ranks_unlike_first(kTrainedWord); !ranks.empty()) {
    throw PrivacyError(text("other parameters are frozen on ", name_ranks(ranks),
                            " than on rank 0. Freeze the same ones on all ranks"));
  }
  std::map<std::int64_t, int> first_holders;
  for (int rank = 0; rank < std::ssize(meeting.words); ++rank) {
    const int first = first_holders.emplace(meeting.words[rank][kPlaceWord], rank).first->second;
    if (meeting.words[rank][kShardsWord] != meeting.words[first][kShardsWord]) {
      throw PrivacyError(text("ranks ", first, " and ", rank,
                              " replicate the same shards, but hold different weights, so the step "
                              "was not taken. Give every rank the same optimizer and schedule, and "
                              "change weights only in the same way on all of them"));
    }
  }
}

// What FSDP would send, had this rank asked for the unit itself.
at::Tensor padded_chunks_of(const Sharding& sharding, std::size_t unit) {
  std::vector<at::Tensor> chunks;
  for (const ShardedParameter& parameter : sharding.parameters) {
    if (parameter.unit == unit) {
      const at::Tensor chunk = at::zeros(parameter.padded_chunk_shape(sharding.group->size()),
                                         parameter.whole.options().requires_grad(false));
      const at::Tensor values = parameter.shard.detach().flatten();
      chunk.view({-1}).narrow(0, 0, values.numel()).copy_(values);
      chunks.push_back(bytes_of(chunk));
    }
  }
  return at::cat(chunks);
}

}  // namespace

void ShardedStep::open(const World& world, std::string_view operation, std::int64_t step,
                       const std::function<void()>& prepare) {
  const Sharding* sharding = parameters_.sharding();
  if (sharding == nullptr) {
    prepare();
    return;
  }
  const auto get_ready = [&](Words& words) {
    prepare();
    words[kTrainedWord] = parameters_.fingerprint();
    words[kPlaceWord] = sharding->group->rank();
    words[kShardsWord] = sharding->replicas->size() == 1
                             ? 0
                             : checksum_of_weights(parameters_, Weights::sharded, step);
    take_over(world, *sharding);
  };
  Meeting meeting;
  try {
    meeting = Communicator(world).meet(operation, get_ready);
  } catch (const DistributedError& error) {
    // A rank that made another call will not come to abandon this step.
    Communicator(world).give_up(error.what());
    throw;
  }
  meeting.throw_if_failed();
  require_one_model(meeting);
  others_count_on_us_ = true;
}

void ShardedStep::take_over(const World& world, const Sharding& sharding) {
  group_ = Communicator(world).alike(*sharding.group);
  replicas_ = Communicator(world).alike(*sharding.replicas);
  lockstep_.emplace(*group_, world, [this](Lockstep::Need need) { fill(need); });
  guard_ = std::make_shared<PassGuard>(sharding);
  std::vector<at::Tensor> wholes;
  wholes.reserve(sharding.parameters.size());
  for (const ShardedParameter& parameter : sharding.parameters) {
    wholes.push_back(parameter.whole);
  }
  gathered_.emplace(std::move(wholes));
  sharding.take_over(std::bind_front(&ShardedStep::gather, this));
  // Last, as the model has only now let go of the earlier step's.
  sum_.emplace(parameters_, *group_, *lockstep_);
}

void ShardedStep::gather(std::size_t unit, const at::Tensor& all, const at::Tensor& own) {
  lockstep_.value().take_turn({Lockstep::Need::gather, unit}, [&] {
    const Communicator communicator(*group_);
    TORCH_INTERNAL_ASSERT(communicator.own_slice(all).const_data_ptr() == own.const_data_ptr());
    communicator.gather_slices(bytes_of(all));
  });
}

void ShardedStep::fill(Lockstep::Need need) {
  if (need.kind == Lockstep::Need::reduce) {
    sum_.value().fill(need.unit);
    return;
  }
  const Communicator communicator(group_.value());
  const at::Tensor own = padded_chunks_of(*parameters_.sharding(), need.unit);
  const at::Tensor all = at::empty({own.numel() * group_->size()}, own.options());
  communicator.own_slice(all).copy_(own);
  communicator.gather_slices(all);
}

void ShardedStep::begin_pass() {
  if (gathered_) {
    lockstep_.value().begin_pass();
    guarded_pass_.emplace(guard_);
  }
}

void ShardedStep::end_pass() {
  if (guarded_pass_) {
    guarded_pass_.reset();
    parameters_.sharding()->end_pass();
  }
}

void ShardedStep::throw_any_refusal() const {
  if (guard_ && guard_->refusal()) {
    throw PrivacyError(*guard_->refusal());
  }
}

void ShardedStep::hand_back() {
  guarded_pass_.reset();
  if (gathered_) {
    gathered_.reset();
    parameters_.sharding()->hand_back();
  }
}

void ShardedStep::finish() {
  if (std::exchange(others_count_on_us_, false)) {
    lockstep_.value().finish();
  }
}

void ShardedStep::finish_quietly() noexcept {
  for (const auto part : {&ShardedStep::finish, &ShardedStep::hand_back}) {
    try {
      (this->*part)();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the first error is the one to report.
    }
  }
  sum_.reset();
}

void ShardedStep::add_shards_to(OpenStep& step) const {
  if (sum_) {
    step.add_shards(stretches_of_flat_sum(parameters_, step.sum().numel()),
                    sum_->portion(replicas_.value()));
  }
}

void ShardedStep::assign_gradients() const {
  if (sum_) {
    sum_->assign_gradients();
    parameters_.sharding()->pass_gradients_on();
  }
}

}  // namespace shoal::detail
