#include "privacy/sampling/draws.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <utility>

namespace shoal::detail {
namespace {

// The number of records that are passed over before the next one joins the batch.
class GeometricSkip {
 public:
  explicit GeometricSkip(double rate)
      : log_miss_(std::log1p(-rate)),
        run_(rate * kLongRun < 1 ? kLongRun : 1),
        hit_within_run_(-std::expm1(run_ * log_miss_)) {}

  // One 53-bit uniform cannot tell neighbours apart fairly in a very long skip. So at tiny rates
  // the whole runs and the remainder, which are independent, are drawn separately.
  double operator()(RandomStream& random) const {
    const double runs = std::floor(std::log(1 - random.unit()) / (run_ * log_miss_));
    if (run_ == 1) {
      return runs;
    }
    const double remainder = std::floor(std::log1p(-random.unit() * hit_within_run_) / log_miss_);
    return runs * run_ + std::min(remainder, run_ - 1);
  }

 private:
  static constexpr double kLongRun = 0x1p24;

  double log_miss_;
  double run_;
  double hit_within_run_;
};

// Draws with replacement until `count` are distinct. That treats all records alike, so every subset
// is equally likely. For count <= records / 2, each round at least halves what is missing on
// average.
std::vector<std::int64_t> draw_sparse_subset(RandomStream& random, std::int64_t records,
                                             std::int64_t count) {
  std::vector<std::int64_t> chosen;
  while (std::ssize(chosen) < count) {
    std::vector<std::int64_t> drawn(count - std::ssize(chosen));
    std::ranges::generate(drawn, [&] { return static_cast<std::int64_t>(random.below(records)); });
    std::ranges::sort(drawn);
    std::vector<std::int64_t> merged(count);
    std::ranges::merge(chosen, drawn, merged.begin());
    merged.erase(std::unique(merged.begin(), merged.end()), merged.end());
    chosen = std::move(merged);
  }
  return chosen;
}

}  // namespace

std::vector<std::int64_t> draw_poisson(RandomStream& random, std::int64_t records, double rate) {
  const GeometricSkip skip(rate);
  std::vector<std::int64_t> batch;
  std::int64_t next = 0;
  while (true) {
    // Compared as a double, since a skip past the end may not fit an integer.
    const double skipped = skip(random);
    if (skipped >= static_cast<double>(records - next)) {
      return batch;
    }
    next += static_cast<std::int64_t>(skipped);
    batch.push_back(next++);
  }
}

std::vector<std::int64_t> draw_subset(RandomStream& random, std::int64_t records,
                                      std::int64_t count) {
  if (count <= records / 2) {
    return draw_sparse_subset(random, records, count);
  }
  const std::vector<std::int64_t> left_out = draw_sparse_subset(random, records, records - count);
  std::vector<std::int64_t> chosen;
  chosen.reserve(count);
  auto next_left_out = left_out.begin();
  for (std::int64_t record = 0; record < records; ++record) {
    if (next_left_out != left_out.end() && *next_left_out == record) {
      ++next_left_out;
    } else {
      chosen.push_back(record);
    }
  }
  return chosen;
}

void truncate_at_random(RandomStream& random, std::vector<std::int64_t>& batch,
                        std::int64_t limit) {
  if (std::ssize(batch) <= limit) {
    return;
  }
  std::vector<std::int64_t> kept = draw_subset(random, std::ssize(batch), limit);
  for (std::int64_t& position : kept) {
    position = batch[position];
  }
  batch = std::move(kept);
}

EpochOrder EpochOrder::shuffled(const Key& key, std::int64_t records, std::int64_t batch_size) {
  EpochOrder order;
  order.batch_size_ = batch_size;
  std::vector<std::uint32_t>& items = order.records_;
  items.resize(records);
  std::iota(items.begin(), items.end(), 0U);

  // Fisher-Yates. Partners are drawn a group ahead, so that their cache misses overlap.
  RandomStream random(key, 0);
  std::array<std::size_t, 64> partners{};
  for (std::size_t first = 0; first < items.size(); first += partners.size()) {
    const std::size_t count = std::min(partners.size(), items.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      partners[i] = first + i + random.below(items.size() - first - i);
      __builtin_prefetch(&items[partners[i]]);
    }
    for (std::size_t i = 0; i < count; ++i) {
      std::swap(items[first + i], items[partners[i]]);
    }
  }
  return order;
}

EpochOrder EpochOrder::binned(const Key& key, std::int64_t records, std::int64_t bins) {
  // A counting sort that replays the stream, instead of storing each record's bin.
  const auto for_each_choice = [&](auto&& visit) {
    RandomStream random(key, 0);
    for (std::int64_t record = 0; record < records; ++record) {
      visit(static_cast<std::uint32_t>(record), random.below(bins));
    }
  };
  EpochOrder order;
  order.records_.resize(records);
  std::vector<std::uint32_t>& cursors = order.ends_;
  cursors.resize(bins);
  for_each_choice([&](std::uint32_t, std::size_t bin) { ++cursors[bin]; });
  std::uint32_t start = 0;
  for (std::uint32_t& cursor : cursors) {
    start += std::exchange(cursor, start);
  }
  for_each_choice(
      [&](std::uint32_t record, std::size_t bin) { order.records_[cursors[bin]++] = record; });
  return order;
}

std::vector<std::int64_t> EpochOrder::batch(std::int64_t step) const {
  const auto start_of = [this](std::int64_t batch) -> std::int64_t {
    if (ends_.empty()) {
      return std::min<std::int64_t>(batch * batch_size_, std::ssize(records_));
    }
    return batch == 0 ? 0 : ends_[batch - 1];
  };
  return {records_.begin() + start_of(step), records_.begin() + start_of(step + 1)};
}

}  // namespace shoal::detail
