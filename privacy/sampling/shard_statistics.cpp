#include <algorithm>
#include <cstddef>
#include <iomanip>
#include <limits>
#include <numeric>
#include <sstream>

#include "shoal/privacy/shard.h"

namespace shoal {
namespace {

constexpr std::size_t kLabelsShown = 20;

void print_labels(std::ostream& out, const std::map<std::int64_t, std::int64_t>& counts) {
  std::size_t shown = 0;
  for (const auto& [label, count] : counts) {
    if (shown++ == kLabelsShown) {
      out << "  and " << counts.size() - kLabelsShown << " more";
      return;
    }
    out << "  " << label << ':' << count;
  }
}

}  // namespace

ShardStatistics Shard::statistics() const {
  ShardStatistics result{.sizes = std::vector<std::int64_t>(world_size_), .dropped = dropped()};
  for (int part = 0; part < world_size_; ++part) {
    result.sizes[owners_[part]] += part_size(part);
  }
  if (const auto& labels = options_->labels) {
    result.label_counts.resize(world_size_);
    for (std::int64_t record = 0; record < dataset_size_; ++record) {
      if (const std::optional<int> owner = owner_of(record)) {
        ++result.label_counts[*owner][(*labels)[record]];
      }
    }
  }
  const auto [smallest, largest] = std::ranges::minmax(result.sizes);
  if (largest > 0) {
    result.imbalance_ratio = smallest == 0
                                 ? std::numeric_limits<double>::infinity()
                                 : static_cast<double>(largest) / static_cast<double>(smallest);
  }
  result.balanced = 10 * largest <= 11 * smallest;
  return result;
}

std::string ShardStatistics::to_string() const {
  std::ostringstream out;
  out << "Shards: " << std::reduce(sizes.begin(), sizes.end()) << " records on " << sizes.size()
      << (sizes.size() == 1 ? " rank" : " ranks");
  if (dropped > 0) {
    out << ", and " << dropped << " dropped";
  }
  out << "\nImbalance ratio: " << std::fixed << std::setprecision(3) << imbalance_ratio
      << (balanced ? " (balanced" : " (not balanced") << "; the limit is 1.1)\n"
      << "  rank     records" << (label_counts.empty() ? "" : "  label:count") << '\n';
  for (std::size_t rank = 0; rank < sizes.size(); ++rank) {
    out << std::setw(6) << rank << std::setw(12) << sizes[rank];
    if (rank < label_counts.size()) {
      print_labels(out, label_counts[rank]);
    }
    out << '\n';
  }
  out << "These are exact counts from the data. They are not private.";
  return out.str();
}

}  // namespace shoal
