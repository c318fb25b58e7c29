#pragma once

#include <cstdint>
#include <vector>

#include "privacy/random/stream.h"

// The draws behind the samplings.
namespace shoal::detail {

// Each of `records` independently with probability `rate`, ascending. Costs O(result).
std::vector<std::int64_t> draw_poisson(RandomStream& random, std::int64_t records, double rate);

// A uniformly random subset of `count` of `records`, ascending. Costs a sort of the result.
std::vector<std::int64_t> draw_subset(RandomStream& random, std::int64_t records,
                                      std::int64_t count);

// Cuts `batch` to a uniformly random subset of `limit`, if it is longer. Keeps the order.
void truncate_at_random(RandomStream& random, std::vector<std::int64_t>& batch, std::int64_t limit);

// All batches of one epoch, in four bytes a record.
class EpochOrder {
 public:
  static constexpr std::int64_t kMaxRecords = UINT32_MAX;

  // A uniformly random permutation, cut into batches of `batch_size`.
  static EpochOrder shuffled(const Key& key, std::int64_t records, std::int64_t batch_size);
  // Each record in one of `bins` batches, uniformly and independently.
  static EpochOrder binned(const Key& key, std::int64_t records, std::int64_t bins);

  std::vector<std::int64_t> batch(std::int64_t step) const;

 private:
  std::vector<std::uint32_t> records_;
  // Where each batch ends in records_; empty if all batches but the last have batch_size_.
  std::vector<std::uint32_t> ends_;
  std::int64_t batch_size_ = 0;
};

}  // namespace shoal::detail
