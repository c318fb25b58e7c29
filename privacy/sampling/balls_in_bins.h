#pragma once

#include <cstddef>
#include <utility>

#include "privacy/sampling/definition.h"

namespace shoal::detail {

template <>
struct SamplerDefinition<BallsInBins> {
  static constexpr std::string_view kName = "balls_in_bins";
  static constexpr Adjacency kDefaultAdjacency = Adjacency::add_remove;

  static constexpr bool kAmplified = true;
  static constexpr bool kOncePerEpoch = true;
  static constexpr bool kFixedBatchSizes = false;
  static bool independent_draws(const BallsInBins& sampling) {
    return sampling.batch_size == sampling.dataset_size;
  }

  static BallsInBins make(std::int64_t records, std::int64_t batch, const OwnSettings&) {
    return {records, batch};
  }
  static OwnSettings own_settings(const BallsInBins&) { return {}; }
  static void validate_own_settings(const BallsInBins&) {}

  // A counting sort that replays the stream, instead of storing each record's bin.
  static EpochOrder draw_epoch(const BallsInBins& sampling, const Key& key) {
    const std::int64_t records = sampling.dataset_size;
    const std::int64_t bins = steps_per_epoch(sampling);
    const auto for_each_choice = [&](auto&& visit) {
      RandomStream random(key, 0);
      for (std::int64_t record = 0; record < records; ++record) {
        visit(static_cast<std::uint32_t>(record), random.below(bins));
      }
    };
    std::vector<std::uint32_t> cursors(bins);
    for_each_choice([&](std::uint32_t, std::size_t bin) { ++cursors[bin]; });
    std::uint32_t start = 0;
    for (std::uint32_t& cursor : cursors) {
      start += std::exchange(cursor, start);
    }
    std::vector<std::uint32_t> sorted(records);
    for_each_choice(
        [&](std::uint32_t record, std::size_t bin) { sorted[cursors[bin]++] = record; });
    return {std::move(sorted), std::move(cursors)};
  }
};

}  // namespace shoal::detail
