#pragma once

#include <cstdint>

namespace shoal::detail {

// Tells the process that made an object from a forked child that inherited it.
struct ProcessIdentity {
  static ProcessIdentity current();
  bool operator==(const ProcessIdentity&) const = default;

  std::int64_t pid = 0;
  // Process ids are reused, and repeat across namespaces.
  std::uint64_t forks = 0;
};

}  // namespace shoal::detail
