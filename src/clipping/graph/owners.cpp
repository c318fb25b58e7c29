#include "src/clipping/graph/owners.h"

#include <algorithm>
#include <numeric>

namespace shoal::clipping {

Owners Owners::even(std::int64_t examples, std::int64_t run) {
  Owners owners;
  owners.examples_ = examples;
  owners.run_ = run;
  return owners;
}

Owners Owners::listed(List list, std::int64_t examples) {
  std::int64_t run = std::ssize(list);
  for (std::int64_t i = 1; i < std::ssize(list) && run > 1; ++i) {
    run = list[i] == list[i - 1] ? run : std::gcd(run, i);
  }
  const std::int64_t length = std::ssize(list) / run;
  bool is_even = length % examples == 0;
  for (std::int64_t i = 0; i < length; ++i) {
    list[i] = list[i * run];
    is_even = is_even && list[i] == i % examples;
  }
  list.resize(length);
  Owners owners = even(examples, length == 1 ? 1 : run);
  if (!is_even) {
    owners.table_ = std::make_shared<const List>(std::move(list));
  }
  return owners;
}

bool Owners::operator==(const Owners& other) const {
  return run_ == other.run_ &&
         (table_ == other.table_ || (table_ && other.table_ && *table_ == *other.table_));
}

bool Owners::has_gaps() const {
  return table_ && std::ranges::find(*table_, kNobody) != table_->end();
}

Owners::List Owners::list(std::int64_t count) const {
  List items(count);
  for (std::int64_t start = 0, place = 0; start < count; start += run_) {
    std::fill_n(items.begin() + start, std::min(run_, count - start), entry(place));
    place = place + 1 == length() ? 0 : place + 1;
  }
  return items;
}

Owners Owners::with_run(std::int64_t run) const {
  Owners owners = *this;
  owners.run_ = is_sole() ? 1 : run;
  return owners;
}

std::optional<Owners> Owners::merged(const Owners& other) const {
  if (*this == other) {
    return *this;
  }
  if (is_even() && other.is_even()) {
    return std::nullopt;
  }
  const std::int64_t run = std::gcd(is_sole() ? 0 : run_, other.is_sole() ? 0 : other.run_);
  if (run == 0) {
    return std::nullopt;
  }
  const Owners first = with_run(run_ / run);
  const Owners second = other.with_run(other.run_ / run);
  const std::int64_t count = std::lcm(first.period(), second.period());
  if (count > kLongestTable) {
    return std::nullopt;
  }
  List items = first.list(count);
  const List others = second.list(count);
  for (std::int64_t i = 0; i < count; ++i) {
    if (!claim(items[i], others[i])) {
      return std::nullopt;
    }
  }
  const Owners both = listed(std::move(items), examples_);
  return both.with_run(both.run_ * run);
}

}  // namespace shoal::clipping
