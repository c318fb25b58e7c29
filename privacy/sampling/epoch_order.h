#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace shoal::detail {

// All batches of one epoch, in four bytes a record.
class EpochOrder {
 public:
  static constexpr std::int64_t kMaxRecords = UINT32_MAX;

  // All batches but the last have `batch_size`.
  EpochOrder(std::vector<std::uint32_t> records, std::int64_t batch_size)
      : records_(std::move(records)), batch_size_(batch_size) {}
  // `ends` says where in `records` each batch ends.
  EpochOrder(std::vector<std::uint32_t> records, std::vector<std::uint32_t> ends)
      : records_(std::move(records)), ends_(std::move(ends)) {}

  std::vector<std::int64_t> batch(std::int64_t step) const {
    return {records_.begin() + start_of(step), records_.begin() + start_of(step + 1)};
  }

 private:
  std::int64_t start_of(std::int64_t step) const {
    if (ends_.empty()) {
      return std::min<std::int64_t>(step * batch_size_, std::ssize(records_));
    }
    return step == 0 ? 0 : ends_[step - 1];
  }

  std::vector<std::uint32_t> records_;
  std::vector<std::uint32_t> ends_;
  std::int64_t batch_size_ = 0;
};

}  // namespace shoal::detail
