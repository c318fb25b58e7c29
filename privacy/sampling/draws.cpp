#include "privacy/sampling/draws.h"

#include <algorithm>
#include <utility>

namespace shoal::detail {
namespace {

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

}  // namespace shoal::detail
