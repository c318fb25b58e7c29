#pragma once

#include "privacy/base/require.h"
#include "privacy/sampling/definition.h"
#include "privacy/sampling/draws.h"
#include "privacy/sampling/poisson.h"

namespace shoal::detail {

template <>
struct SamplerDefinition<TruncatedPoisson> {
  static constexpr std::string_view kName = "truncated_poisson";
  static constexpr Adjacency kDefaultAdjacency = Adjacency::add_remove;

  static constexpr bool kAmplified = true;
  static constexpr bool kOncePerEpoch = false;
  static constexpr bool kFixedBatchSizes = false;
  // Only if every record is drawn, and even one more would not be cut.
  static bool independent_draws(const TruncatedPoisson& sampling) {
    return sampling.batch_size == sampling.dataset_size &&
           sampling.max_batch_size > sampling.dataset_size;
  }

  static TruncatedPoisson make(std::int64_t records, std::int64_t batch,
                               const OwnSettings& settings) {
    require(settings.max_batch_size.has_value(),
            "truncated_poisson needs max_batch_size, the size to which batches are cut");
    return {records, batch, *settings.max_batch_size};
  }
  static OwnSettings own_settings(const TruncatedPoisson& sampling) {
    return {.max_batch_size = sampling.max_batch_size};
  }
  static void validate_own_settings(const TruncatedPoisson& sampling) {
    require(sampling.max_batch_size >= 1, "max_batch_size must be at least 1, got ",
            sampling.max_batch_size, "; choose it a few deviations above batch_size");
  }

  static std::vector<std::int64_t> draw_step(const TruncatedPoisson& sampling,
                                             RandomStream& random) {
    std::vector<std::int64_t> drawn =
        SamplerDefinition<Poisson>::draw_step({sampling.dataset_size, sampling.batch_size}, random);
    if (std::ssize(drawn) <= sampling.max_batch_size) {
      return drawn;
    }
    std::vector<std::int64_t> kept =
        draw_subset(random, std::ssize(drawn), sampling.max_batch_size);
    for (std::int64_t& position : kept) {
      position = drawn[position];
    }
    return kept;
  }
};

}  // namespace shoal::detail
