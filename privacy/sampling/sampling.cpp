#include "shoal/privacy/sampling.h"

#include <array>

#include "privacy/base/require.h"

namespace shoal {
namespace {

struct Traits {
  std::string_view name;
  Adjacency default_adjacency;
};

// In the order of Sampling's alternatives.
constexpr std::array<Traits, std::variant_size_v<Sampling>> kTraits{{
    {"poisson", Adjacency::add_remove},
    {"truncated_poisson", Adjacency::add_remove},
    {"fixed_size", Adjacency::replace_one},
    {"shuffle", Adjacency::zero_out},
    {"balls_in_bins", Adjacency::add_remove},
}};

}  // namespace

void validate(const Sampling& sampling) {
  using detail::require;
  const std::int64_t records = dataset_size(sampling);
  const std::int64_t batch = batch_size(sampling);
  require(records >= 1 && records <= kMaxDatasetSize,
          "dataset_size must be between 1 and 10^15, got ", records);
  require(batch >= 1, "batch_size must be at least 1, got ", batch);
  require(batch <= records, "batch_size ", batch, " exceeds dataset_size ", records,
          ": a batch never repeats a record; use a batch_size of at most ", records);
  if (const auto* truncated = std::get_if<TruncatedPoisson>(&sampling)) {
    require(truncated->max_batch_size >= 1, "max_batch_size must be at least 1, got ",
            truncated->max_batch_size, "; choose it a few deviations above batch_size");
  }
}

std::int64_t dataset_size(const Sampling& sampling) {
  return std::visit([](const auto& kind) { return kind.dataset_size; }, sampling);
}

std::int64_t batch_size(const Sampling& sampling) {
  return std::visit([](const auto& kind) { return kind.batch_size; }, sampling);
}

std::int64_t steps_per_epoch(const Sampling& sampling) {
  validate(sampling);
  const auto* shuffle = std::get_if<Shuffle>(&sampling);
  const std::int64_t batch = batch_size(sampling);
  const bool drop_last = shuffle != nullptr && shuffle->drop_last;
  return (dataset_size(sampling) + (drop_last ? 0 : batch - 1)) / batch;
}

Adjacency default_adjacency(const Sampling& sampling) {
  return kTraits.at(sampling.index()).default_adjacency;
}

std::string_view name_of(const Sampling& sampling) {
  return kTraits.at(sampling.index()).name;
}

std::string_view name_of(Adjacency adjacency) {
  constexpr std::array<std::string_view, 3> kNames{"add_remove", "zero_out", "replace_one"};
  return kNames.at(static_cast<std::size_t>(adjacency));
}

}  // namespace shoal
