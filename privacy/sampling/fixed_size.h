#pragma once

#include "privacy/sampling/definition.h"
#include "privacy/sampling/draws.h"

namespace shoal::detail {

template <>
struct SamplerDefinition<FixedSize> {
  static constexpr std::string_view kName = "fixed_size";
  static constexpr Adjacency kDefaultAdjacency = Adjacency::replace_one;

  static constexpr bool kAmplified = true;
  static constexpr bool kOncePerEpoch = false;
  static constexpr bool kFixedBatchSizes = true;
  static bool independent_draws(const FixedSize& sampling) {
    return sampling.batch_size == sampling.dataset_size;
  }

  static FixedSize make(std::int64_t records, std::int64_t batch, const OwnSettings&) {
    return {records, batch};
  }
  static OwnSettings own_settings(const FixedSize&) { return {}; }
  static void validate_own_settings(const FixedSize&) {}

  static std::vector<std::int64_t> draw_step(const FixedSize& sampling, RandomStream& random) {
    return draw_subset(random, sampling.dataset_size, sampling.batch_size);
  }
};

}  // namespace shoal::detail
