#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>
#include <utility>

#include "privacy/sampling/definition.h"

namespace shoal::detail {

template <>
struct SamplerDefinition<Shuffle> {
  static constexpr std::string_view kName = "shuffle";
  static constexpr Adjacency kDefaultAdjacency = Adjacency::zero_out;

  static constexpr bool kAmplified = false;
  static constexpr bool kOncePerEpoch = true;
  static constexpr bool kFixedBatchSizes = true;
  static bool independent_draws(const Shuffle& sampling) {
    return sampling.batch_size == sampling.dataset_size;
  }

  static Shuffle make(std::int64_t records, std::int64_t batch, const OwnSettings& settings) {
    return {records, batch, settings.drop_last.value_or(false)};
  }
  static OwnSettings own_settings(const Shuffle& sampling) {
    return {.drop_last = sampling.drop_last};
  }
  static void validate_own_settings(const Shuffle&) {}

  static EpochOrder draw_epoch(const Shuffle& sampling, const Key& key) {
    std::vector<std::uint32_t> items(sampling.dataset_size);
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
    return {std::move(items), sampling.batch_size};
  }
};

}  // namespace shoal::detail
