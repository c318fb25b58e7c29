#include "shoal/privacy/sampling.h"

#include <array>

#include "privacy/base/require.h"
#include "privacy/sampling/samplers.h"

namespace shoal {

void validate(const Sampling& sampling) {
  using detail::require;
  const std::int64_t records = dataset_size(sampling);
  const std::int64_t batch = batch_size(sampling);
  require(records >= 1 && records <= kMaxDatasetSize,
          "dataset_size must be between 1 and 10^15, got ", records);
  require(batch >= 1, "batch_size must be at least 1, got ", batch);
  require(batch <= records, "batch_size ", batch, " exceeds dataset_size ", records,
          ": a batch never repeats a record; use a batch_size of at most ", records);
  detail::visit_definition(sampling, []<typename Definition>(Definition, const auto& kind) {
    Definition::validate_own_settings(kind);
  });
}

std::int64_t dataset_size(const Sampling& sampling) {
  return std::visit([](const auto& kind) { return kind.dataset_size; }, sampling);
}

std::int64_t batch_size(const Sampling& sampling) {
  return std::visit([](const auto& kind) { return kind.batch_size; }, sampling);
}

std::int64_t steps_per_epoch(const Sampling& sampling) {
  validate(sampling);
  const std::int64_t batch = batch_size(sampling);
  const bool drop_last = detail::own_settings_of(sampling).drop_last.value_or(false);
  return (dataset_size(sampling) + (drop_last ? 0 : batch - 1)) / batch;
}

Adjacency default_adjacency(const Sampling& sampling) {
  return detail::visit_definition(sampling, []<typename Definition>(Definition, const auto&) {
    return Definition::kDefaultAdjacency;
  });
}

std::string_view name_of(const Sampling& sampling) {
  return detail::visit_definition(
      sampling, []<typename Definition>(Definition, const auto&) { return Definition::kName; });
}

std::string_view name_of(Adjacency adjacency) {
  constexpr std::array<std::string_view, 3> kNames{"add_remove", "zero_out", "replace_one"};
  return kNames.at(static_cast<std::size_t>(adjacency));
}

}  // namespace shoal
