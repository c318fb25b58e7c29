#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace shoal::compat {

// The sequence that each row belongs to, in LibTorch's packing with these batch sizes.
inline std::vector<std::int64_t> sequences_of_rows(std::span<const std::int64_t> batch_sizes) {
  std::vector<std::int64_t> sequences;
  for (const std::int64_t count : batch_sizes) {
    for (std::int64_t sequence = 0; sequence < count; ++sequence) {
      sequences.push_back(sequence);
    }
  }
  return sequences;
}

}  // namespace shoal::compat
