#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "src/independence/provenance/tracker.h"

namespace shoal::independence {

// What the experiments have covered of that which provenance cannot follow: exits and sizes.
class Novelty {
 public:
  // The first of the call's exits that no experiment has met.
  std::optional<std::string> new_exit(const provenance::Findings& findings) const;
  bool has_new_size(const provenance::Findings& findings) const;
  // Whether the call's examples were padded, as none were in any experiment.
  bool is_first_with_padding(const provenance::Findings& findings) const;

  void cover_exits(const provenance::Findings& findings);
  void cover_sizes(const provenance::Findings& findings);

 private:
  std::set<std::string> exits_;
  std::set<std::int64_t> extents_;
  // Of an example that was collated with a larger one.
  std::int64_t smallest_padded_ = INT64_MAX;
};

}  // namespace shoal::independence
