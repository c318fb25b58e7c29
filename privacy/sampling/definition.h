#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "privacy/random/stream.h"
#include "privacy/sampling/epoch_order.h"
#include "privacy/sampling/traits.h"

// The parts that every sampler must have. None has a default.
namespace shoal::detail {

// Each sampler's file specialises this for its struct in shoal/privacy/sampling.h.
template <typename Kind>
struct SamplerDefinition {};

// One batch of distinct records, ascending.
template <typename Kind>
concept DrawsSteps = requires(const Kind& kind, RandomStream& random) {
  { SamplerDefinition<Kind>::draw_step(kind, random) } -> std::same_as<std::vector<std::int64_t>>;
};

// All batches of an epoch, from that epoch's key.
template <typename Kind>
concept DrawsEpochs = requires(const Kind& kind, const Key& key) {
  { SamplerDefinition<Kind>::draw_epoch(kind, key) } -> std::same_as<EpochOrder>;
};

template <typename Kind, typename Definition = SamplerDefinition<Kind>>
concept CompleteSampler =
    requires(const Kind& kind, std::int64_t size, const OwnSettings& settings) {
      // Files hold the name, and the keys of the draws are derived from it.
      { Definition::kName } -> std::same_as<const std::string_view&>;
      { Definition::kDefaultAdjacency } -> std::same_as<const Adjacency&>;

      // SamplerTraits says what these mean.
      { Definition::kAmplified } -> std::same_as<const bool&>;
      { Definition::kOncePerEpoch } -> std::same_as<const bool&>;
      { Definition::kFixedBatchSizes } -> std::same_as<const bool&>;
      { Definition::independent_draws(kind) } -> std::same_as<bool>;

      // From dataset_size, batch_size and the settings, and back.
      { Definition::make(size, size, settings) } -> std::same_as<Kind>;
      { Definition::own_settings(kind) } -> std::same_as<OwnSettings>;
      // Throws std::invalid_argument. The two sizes are valid by then.
      Definition::validate_own_settings(kind);
    } && ((Definition::kOncePerEpoch && DrawsEpochs<Kind>) ||
          (!Definition::kOncePerEpoch && DrawsSteps<Kind>));

// Calls visitor(definition, kind) for the sampler that `sampling` holds.
template <typename... Kinds, typename Visitor>
auto visit_definition(const std::variant<Kinds...>& sampling, const Visitor& visitor) {
  return std::visit(
      [&]<typename Kind>(const Kind& kind) {
        static_assert(CompleteSampler<Kind>, "this sampler's definition lacks a part");
        return visitor(SamplerDefinition<Kind>(), kind);
      },
      sampling);
}

}  // namespace shoal::detail
