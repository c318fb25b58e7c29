#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace shoal::clipping {

// Whose each item of a sequence is, such as a tensor's elements or its rows. Item k has entry
// (k / run) mod length of a table. The usual table is 0, 1, ..., B - 1, which is called even.
class Owners {
 public:
  // No loss sends a gradient to such an item.
  static constexpr std::int32_t kNobody = -1;
  using List = std::vector<std::int32_t>;

  Owners() = default;
  static Owners even(std::int64_t examples, std::int64_t run = 1);
  // `list` is not empty. The result is even if it can be.
  static Owners listed(List list, std::int64_t examples);

  bool operator==(const Owners& other) const;

  bool is_even() const { return !table_; }
  // All items have one entry, so the run says nothing.
  bool is_sole() const { return length() == 1; }
  bool is_nobody() const { return is_sole() && at(0) == kNobody; }
  bool has_gaps() const;
  std::int64_t run() const { return run_; }
  std::int64_t period() const { return run_ * length(); }

  std::int32_t at(std::int64_t item) const { return entry(item / run_ % length()); }
  // Of the first `count` items.
  List list(std::int64_t count) const;

  Owners with_run(std::int64_t run) const;
  // For items that get the gradients of both. Nothing if some item would have two owners.
  std::optional<Owners> merged(const Owners& other) const;

 private:
  std::int64_t length() const { return table_ ? std::ssize(*table_) : examples_; }
  std::int32_t entry(std::int64_t place) const {
    return table_ ? (*table_)[place] : static_cast<std::int32_t>(place);
  }

  std::int64_t examples_ = 0;
  std::int64_t run_ = 1;
  std::shared_ptr<const List> table_;
};

// Gives `owner` a share in `item`. Returns false if another example has one.
inline bool claim(std::int32_t& item, std::int32_t owner) {
  if (item == Owners::kNobody) {
    item = owner;
  }
  return owner == Owners::kNobody || item == owner;
}

// No table is made with more entries than this.
inline constexpr std::int64_t kLongestTable = std::int64_t{1} << 26;

}  // namespace shoal::clipping
