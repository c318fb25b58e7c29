#include "src/independence/novelty.h"

#include <algorithm>

namespace shoal::independence {
namespace {

// After this many padded lengths, only a new longest or shortest is tested. In n steps, those come
// about 2 ln n times.
constexpr std::size_t kExtentsTestedOneByOne = 32;

std::int64_t smallest_padded_size(const provenance::Findings& findings) {
  if (findings.sizes.empty()) {
    return INT64_MAX;
  }
  const auto [smallest, largest] = std::ranges::minmax(findings.sizes);
  return smallest < largest ? smallest : INT64_MAX;
}

}  // namespace

std::optional<std::string> Novelty::new_exit(const provenance::Findings& findings) const {
  const auto found = std::ranges::find_if(
      findings.exits, [&](const std::string& exit) { return !exits_.contains(exit); });
  return found == findings.exits.end() ? std::nullopt : std::optional(*found);
}

bool Novelty::has_new_size(const provenance::Findings& findings) const {
  const std::int64_t extent = findings.extent;
  return smallest_padded_size(findings) < smallest_padded_ ||
         (!extents_.contains(extent) &&
          (extents_.size() < kExtentsTestedOneByOne || extent < *extents_.begin() ||
           extent > *extents_.rbegin()));
}

bool Novelty::is_first_with_padding(const provenance::Findings& findings) const {
  return smallest_padded_ == INT64_MAX && smallest_padded_size(findings) != INT64_MAX;
}

void Novelty::cover_exits(const provenance::Findings& findings) {
  exits_.insert(findings.exits.begin(), findings.exits.end());
}

void Novelty::cover_sizes(const provenance::Findings& findings) {
  extents_.insert(findings.extent);
  smallest_padded_ = std::min(smallest_padded_, smallest_padded_size(findings));
}

}  // namespace shoal::independence
