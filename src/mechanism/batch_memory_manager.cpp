#include "shoal/batch_memory_manager.h"

#include <ATen/ATen.h>

#include "privacy/base/require.h"
#include "privacy/sampling/traits.h"
#include "shoal/privacy/errors.h"
#include "src/distributed/communicator.h"
#include "src/mechanism/shares.h"

namespace shoal {
namespace {

std::vector<std::int64_t> listed_indices(const at::Tensor& indices) {
  detail::require(indices.defined() && indices.dim() == 1 &&
                      (indices.numel() == 0 || at::isIntegralType(indices.scalar_type(), false)),
                  "indices must be a one-dimensional tensor of integers");
  const at::Tensor values = indices.to(at::kCPU, at::kLong).contiguous();
  const auto* first = values.const_data_ptr<std::int64_t>();
  return {first, first + values.numel()};
}

}  // namespace

struct BatchMemoryManager::State {
  World world;
  std::optional<detail::Shares> shares;
  std::optional<detail::BatchSource> source;
};

BatchMemoryManager::BatchMemoryManager(const Sampling& sampling,
                                       const BatchMemoryManagerOptions& options)
    : state_(new State{detail::world_from(options.process_group, options.timeout)}) {
  const World& world = state_->world;
  detail::Communicator(world).together("BatchMemoryManager()", [&] {
    state_->shares.emplace(sampling, world, options.shard, options.physical_batch_size);
  });
  detail::Settings settings = detail::settings_of(sampling);
  std::ranges::copy(state_->shares->settings(), std::back_inserter(settings));
  detail::refuse_differences(world, detail::differences_from_first(world, settings));
  state_->source.emplace(sampling, world.shared_key(options.key.value_or(Key())));
}

BatchMemoryManager::BatchMemoryManager(BatchMemoryManager&&) noexcept = default;
BatchMemoryManager& BatchMemoryManager::operator=(BatchMemoryManager&&) noexcept = default;
BatchMemoryManager::~BatchMemoryManager() = default;

std::vector<at::Tensor> BatchMemoryManager::physical_batches(std::int64_t step) const {
  return state_->shares->cut(state_->shares->draw(state_->source->batch_at(step)).share);
}

std::vector<at::Tensor> BatchMemoryManager::split(std::int64_t step,
                                                  const at::Tensor& indices) const {
  const detail::Shares& shares = *state_->shares;
  detail::Draw draw;
  std::vector<std::int64_t> listed;
  const detail::Meeting meeting =
      detail::Communicator(state_->world).meet("split", [&](detail::Words& words) {
        draw = shares.draw(state_->source->batch_at(step));
        listed = listed_indices(indices);
        const detail::Tally tally = detail::tally_of(draw, listed);
        words = {step, tally.examples, tally.repeated, tally.foreign};
      });
  meeting.throw_if_failed();
  if (const auto ranks = meeting.ranks_unlike_first(0); !ranks.empty()) {
    throw PrivacyError(detail::text("rank 0 splits step ", meeting.words[0][0], ", unlike ",
                                    detail::name_ranks(ranks),
                                    ". All ranks must split the same step"));
  }
  std::vector<detail::Tally> tallies;
  tallies.reserve(meeting.words.size());
  for (const detail::Words& words : meeting.words) {
    tallies.push_back({.examples = words[1], .repeated = words[2], .foreign = words[3]});
  }
  shares.enforce(draw, tallies);
  return shares.cut(listed);
}

}  // namespace shoal
