#include "privacy/sampling/run_batches.h"

#include "privacy/base/require.h"
#include "privacy/random/keys.h"

namespace shoal::detail {

RunBatches::RunBatches(const Sampling& sampling, std::optional<std::int64_t> period, const Key& key,
                       const std::optional<OrderSeed>& order_seed)
    : cycle_(period ? std::optional(cycle_of(sampling)) : std::nullopt),
      period_(period.value_or(1)),
      source_(cycle_ == Cycle::groups ? sampling_of_periods(sampling, period_) : sampling, key,
              order_seed),
      group_key_(derive_key(key, "groups")) {}

std::vector<std::int64_t> RunBatches::batch_at(std::int64_t step) const {
  require(step >= 0, "step must be at least 0, got ", step);
  if (!cycle_) {
    return source_.batch_at(step);
  }
  if (*cycle_ == Cycle::one_order) {
    return source_.batch_at(step % period_);
  }
  const std::lock_guard lock(mutex_);
  if (drawn_period_ != step / period_) {
    batches_of_period_ = by_group(source_.batch_at(step / period_));
    drawn_period_ = step / period_;
  }
  return batches_of_period_[step % period_];
}

// A record's group is a keyed hash of its index, so it lasts the run and takes no memory. The
// guarantee holds for any groups that do not depend on the data, so the slight bias costs nothing.
std::vector<std::vector<std::int64_t>> RunBatches::by_group(
    const std::vector<std::int64_t>& records) const {
  constexpr int kRecordsPerBlock = kWordsPerBlock / 2;
  const Wiped<ChachaKey> key{chacha_key(group_key_)};
  Wiped<ChachaBlock> block{};
  std::int64_t block_number = -1;
  std::vector<std::vector<std::int64_t>> groups(period_);
  for (const std::int64_t record : records) {
    if (record / kRecordsPerBlock != block_number) {
      block_number = record / kRecordsPerBlock;
      block.value = chacha20_block(key.value, 0, block_number);
    }
    const std::uint32_t* const words = &block.value.words[record % kRecordsPerBlock * 2];
    groups[(std::uint64_t{words[1]} << 32 | words[0]) % period_].push_back(record);
  }
  return groups;
}

}  // namespace shoal::detail
