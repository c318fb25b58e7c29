#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace shoal::provenance {

// Where a value comes from. It is a kind, and a number within that kind.
class Tag {
 public:
  // In the order in which they take over when values meet.
  enum Kind : std::uint8_t {
    // Nothing private, as far as can be seen.
    none,
    // One row of a tensor that has a row for each record of the dataset. It may be the dataset, or
    // have that size by chance, so it counts only when a record's row is fetched from it.
    table_row,
    table_rows,
    // The example at this position in the batch.
    record,
    // The same, in a row that was sorted among those of other examples.
    sorted,
    // The same, but the value depends on where that row was put, which is mixing.
    placed,
    // For the rest, the number is that of the cause.
    mixed,
    other_records,
    earlier_call,
  };
  static constexpr std::int64_t kMostNumbers = std::int64_t{1} << 28;

  constexpr Tag() = default;
  constexpr Tag(Kind kind, std::int64_t number)
      : code_(static_cast<std::uint32_t>(kind * kMostNumbers + number)) {}

  constexpr Kind kind() const { return static_cast<Kind>(code_ / kMostNumbers); }
  constexpr std::int64_t number() const { return code_ % kMostNumbers; }
  constexpr bool is_public() const { return code_ == 0; }
  constexpr bool is_private() const { return kind() >= record; }
  constexpr bool is_of_one_example() const { return is_private() && kind() < mixed; }
  constexpr bool operator==(const Tag&) const = default;

 private:
  std::uint32_t code_ = 0;
};

// The tag of a value that was computed from two others, by one operator.
class Join {
 public:
  // `cause` numbers this operator's call, and is asked at most once.
  explicit Join(std::function<std::int64_t()> cause) : new_cause_(std::move(cause)) {}

  Tag operator()(Tag first, Tag second) {
    if (first.is_of_one_example() && second.is_of_one_example() &&
        first.number() != second.number()) {
      return caused(Tag::mixed);
    }
    if (first.kind() != second.kind()) {
      return first.kind() > second.kind() ? first : second;
    }
    if (first == second) {
      return first;
    }
    if (first.kind() == Tag::table_row) {
      return {Tag::table_rows, 0};
    }
    // The first cause is the one to name.
    return first.number() < second.number() ? first : second;
  }

  // A tag that names this operator as its cause.
  Tag caused(Tag::Kind kind) {
    if (cause_ < 0) {
      cause_ = new_cause_();
    }
    return {kind, cause_};
  }

 private:
  std::function<std::int64_t()> new_cause_;
  std::int64_t cause_ = -1;
};

}  // namespace shoal::provenance
