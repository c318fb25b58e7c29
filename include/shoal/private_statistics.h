#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "shoal/privacy/key.h"
#include "shoal/privacy/report.h"
#include "shoal/privacy/shard.h"
#include "shoal/world.h"

namespace shoal {

/// Give the bounds, `delta`, and one of `epsilon` and `noise_multiplier`.
struct PrivateMomentsOptions {
  /// Values are clamped to these, which must not come from the data. One for all features, or one
  /// for each.
  std::vector<double> lower;
  std::vector<double> upper;
  double delta = 0;
  std::optional<double> epsilon;
  std::optional<double> noise_multiplier;
  Adjacency adjacency = Adjacency::add_remove;
  /// A ledger gives a total only if this is the training plan's.
  std::string unit = "record";
  /// The most records that are read at once.
  std::int64_t physical_batch_size = 1024;
  // These five are as in EngineOptions.
  std::optional<Key> key;
  std::optional<std::filesystem::path> ledger;
  std::optional<World> process_group;
  std::optional<Shard> shard;
  std::optional<Seconds> timeout;
};

struct PrivateMoments {
  /// One value for each feature, in double. The mean lies within the bounds.
  at::Tensor mean;
  /// The population's. Never smaller than the noise can resolve, so it is safe to divide by.
  at::Tensor stddev;
  Report report;
};

/// The mean and deviation of each feature, from one Gaussian release. Collective.
///
/// `data` has the shape [records], [records, features] or [records, features, ...]. Further
/// dimensions, such as an image's pixels, are pooled. With a shard, it holds the shard's records in
/// local order; otherwise every rank passes all. NaN counts as the middle of the bounds.
PrivateMoments private_moments(const at::Tensor& data, const PrivateMomentsOptions& options);

/// The same for data that is read on demand: `rows` maps dataset indices to their records.
PrivateMoments private_moments(const std::function<at::Tensor(const at::Tensor& indices)>& rows,
                               std::int64_t dataset_size, std::int64_t features,
                               const PrivateMomentsOptions& options);

}  // namespace shoal
