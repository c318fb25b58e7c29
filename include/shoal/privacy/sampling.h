#pragma once

#include <cstdint>
#include <string_view>
#include <variant>

// How batches are drawn. `batch_size` always means the global logical batch, over all ranks.
namespace shoal {

/// Each record joins each batch independently, with probability batch_size / dataset_size.
struct Poisson {
  std::int64_t dataset_size = 0;
  std::int64_t batch_size = 0;
  bool operator==(const Poisson&) const = default;
};

/// Poisson, with a batch above `max_batch_size` cut to a uniformly random subset of that size.
struct TruncatedPoisson {
  std::int64_t dataset_size = 0;
  std::int64_t batch_size = 0;
  std::int64_t max_batch_size = 0;
  bool operator==(const TruncatedPoisson&) const = default;
};

/// A fresh uniformly random subset of exactly `batch_size` records in each step.
struct FixedSize {
  std::int64_t dataset_size = 0;
  std::int64_t batch_size = 0;
  bool operator==(const FixedSize&) const = default;
};

/// A fresh permutation in each epoch, cut into batches.
struct Shuffle {
  std::int64_t dataset_size = 0;
  std::int64_t batch_size = 0;
  bool drop_last = false;
  bool operator==(const Shuffle&) const = default;
};

/// In each epoch, each record independently picks one of the epoch's steps.
struct BallsInBins {
  std::int64_t dataset_size = 0;
  std::int64_t batch_size = 0;
  bool operator==(const BallsInBins&) const = default;
};

using Sampling = std::variant<Poisson, TruncatedPoisson, FixedSize, Shuffle, BallsInBins>;

/// Which pairs of datasets the guarantee makes hard to tell apart.
enum class Adjacency {
  add_remove,   ///< one record more or fewer
  zero_out,     ///< one record contributes nothing
  replace_one,  ///< one record exchanged for another
};

inline constexpr std::int64_t kMaxDatasetSize = 1'000'000'000'000'000;

/// Throws std::invalid_argument unless the sizes are possible.
void validate(const Sampling& sampling);

std::int64_t dataset_size(const Sampling& sampling);
std::int64_t batch_size(const Sampling& sampling);
/// ceil(dataset_size / batch_size), or its floor with `drop_last`.
std::int64_t steps_per_epoch(const Sampling& sampling);
Adjacency default_adjacency(const Sampling& sampling);

/// The names used on the command line and in reports: "truncated_poisson", "add_remove".
std::string_view name_of(const Sampling& sampling);
std::string_view name_of(Adjacency adjacency);

}  // namespace shoal
