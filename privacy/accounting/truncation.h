#pragma once

#include <cstdint>

namespace shoal::accounting {

// A step of truncated Poisson sampling is a fixed-size draw at `rate` with this `probability`,
// and a Poisson draw otherwise (Ganesh, 2025).
struct Truncation {
  double probability = 0;
  double rate = 0;
};

Truncation truncation_of(std::int64_t records, double rate, std::int64_t cap);

}  // namespace shoal::accounting
