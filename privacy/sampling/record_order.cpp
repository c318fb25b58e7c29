#include "privacy/sampling/record_order.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

namespace shoal::detail {
namespace {

class NaturalOrder final : public RecordOrder {
 public:
  std::int64_t record_at(std::int64_t position) const override { return position; }
  std::int64_t position_of(std::int64_t record) const override { return record; }
};

// A Feistel network permutes the next power of four. Applying it until the result is in range
// again permutes the records.
class FeistelOrder final : public RecordOrder {
 public:
  FeistelOrder(std::uint64_t records, std::uint64_t seed)
      : records_(records),
        half_bits_(std::max(kMinHalfBits, (static_cast<int>(std::bit_width(records)) + 1) / 2)) {
    for (std::size_t round = 0; round < round_keys_.size(); ++round) {
      round_keys_[round] = mix(seed, round);
    }
  }

  std::int64_t record_at(std::int64_t position) const override {
    return walk(position, round_keys_);
  }
  std::int64_t position_of(std::int64_t record) const override {
    return walk(record, round_keys_ | std::views::reverse);
  }

 private:
  // Narrower halves favour some permutations.
  static constexpr int kMinHalfBits = 4;

  std::int64_t walk(std::uint64_t value, const auto& keys) const {
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    do {
      std::uint64_t left = value >> half_bits_;
      std::uint64_t right = value & mask;
      for (const std::uint64_t key : keys) {
        left = std::exchange(right, left ^ (mix(key, right) & mask));
      }
      value = right << half_bits_ | left;
    } while (value >= records_);
    return static_cast<std::int64_t>(value);
  }

  std::uint64_t records_;
  int half_bits_;
  std::array<std::uint64_t, 8> round_keys_{};
};

class StratifiedOrder final : public RecordOrder {
 public:
  StratifiedOrder(std::span<const std::int64_t> labels, int parts)
      : records_(labels.size()), positions_(labels.size()) {
    // Dealing the records like cards, one label after another, evens out labels and totals alike.
    std::iota(records_.begin(), records_.end(), 0);
    std::ranges::sort(records_, {},
                      [&](std::int64_t record) { return std::pair(labels[record], record); });
    std::vector<int> part_of(labels.size());
    for (std::size_t dealt = 0; dealt < records_.size(); ++dealt) {
      part_of[records_[dealt]] = static_cast<int>(dealt % parts);
    }
    std::vector<std::int64_t> filled(parts);
    for (std::int64_t record = 0; record < std::ssize(labels); ++record) {
      const int part = part_of[record];
      positions_[record] = filled[part]++ * parts + part;
      records_[positions_[record]] = record;
    }
  }

  // Records beyond the labels keep their place.
  std::int64_t record_at(std::int64_t position) const override {
    return position < std::ssize(records_) ? records_[position] : position;
  }
  std::int64_t position_of(std::int64_t record) const override {
    return record < std::ssize(positions_) ? positions_[record] : record;
  }

 private:
  std::vector<std::int64_t> records_;
  std::vector<std::int64_t> positions_;
};

}  // namespace

std::shared_ptr<const RecordOrder> natural_order() {
  return std::make_shared<NaturalOrder>();
}

std::shared_ptr<const RecordOrder> shuffled_order(std::int64_t records, std::uint64_t seed,
                                                  std::int64_t epoch) {
  return std::make_shared<FeistelOrder>(records, mix(mix(0, seed), epoch));
}

std::shared_ptr<const RecordOrder> stratified_order(std::span<const std::int64_t> labels,
                                                    int parts) {
  return std::make_shared<StratifiedOrder>(labels, parts);
}

}  // namespace shoal::detail
