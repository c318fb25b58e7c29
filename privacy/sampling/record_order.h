#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace shoal::detail {

// A one-to-one map between positions and records. A shard cuts the positions into parts.
class RecordOrder {
 public:
  virtual ~RecordOrder() = default;
  virtual std::int64_t record_at(std::int64_t position) const = 0;
  virtual std::int64_t position_of(std::int64_t record) const = 0;
};

std::shared_ptr<const RecordOrder> natural_order();

// Pseudorandom, public, and in constant memory. It uses only 64-bit integer arithmetic, so it is
// the same on every platform.
std::shared_ptr<const RecordOrder> shuffled_order(std::int64_t records, std::uint64_t seed,
                                                  std::int64_t epoch);

// The positions p, p + parts, ... hold an even share of every label, in ascending order of record.
std::shared_ptr<const RecordOrder> stratified_order(std::span<const std::int64_t> labels,
                                                    int parts);

// Folds `value` into a hash with SplitMix64's finaliser. It hides nothing.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  std::uint64_t bits = hash + (value + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

}  // namespace shoal::detail
