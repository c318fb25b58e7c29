#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "shoal/model.h"
#include "shoal/privacy/shard.h"
#include "shoal/world.h"

// Statistics of data that is spread over ranks, equal to those of one process that saw it all.
// They are exact, and so not private: see private_statistics.h for figures that may be published.
namespace shoal {

/// The count, sum, mean and variance of rows, for each feature. Kept in double, on the CPU.
class Moments {
 public:
  /// Adds the rows of `values`, which run along dimension 0. With a `mask`, whose shape is that of
  /// the leading dimensions, only those where it is true; the others may hold anything.
  void add(const at::Tensor& values, const std::optional<at::Tensor>& mask = {});
  /// Adds the rows that `other` has seen.
  void merge(const Moments& other);
  /// The moments of the rows of all ranks, the same on each. Collective. A rank may have no rows.
  Moments reduce(const World& process_group = World::from_launcher()) const;

  std::int64_t count() const { return count_; }
  /// These have the shape of one row. Without rows, the sum is 0 and the others are NaN.
  at::Tensor sum() const;
  at::Tensor mean() const;
  /// Divides by count() - correction: 0 for a population, 1 for a sample.
  at::Tensor variance(std::int64_t correction = 0) const;
  at::Tensor stddev(std::int64_t correction = 0) const;

 private:
  std::int64_t count_ = 0;
  at::Tensor state_;
};

/// Maps a one-dimensional int64 tensor of dataset indices, which is never empty, to named metrics
/// with one row for each index: {{"loss", losses}, {"accuracy", predicted == labels}}.
using MetricFunction = std::function<NamedTensors(const at::Tensor& indices)>;

struct EvaluateOptions {
  /// The most records in one call of your function.
  std::int64_t batch_size = 256;
  /// The launcher's ranks if left out.
  std::optional<World> process_group;
  /// With a shard, each rank takes the records that it owns.
  std::optional<Shard> shard;
};

/// Each metric's moments over the whole dataset, with every record counted once, on one of the
/// ranks. Gradients are off. Collective; if `metrics` throws on any rank, all ranks throw.
std::map<std::string, Moments> evaluate(const MetricFunction& metrics, std::int64_t dataset_size,
                                        const EvaluateOptions& options = {});

/// A rank's records as batches, in a shape that is the same on every rank.
struct PaddedBatches {
  /// Global indices, one row for each batch. Padding repeats a record that this rank holds, or
  /// record 0 if it holds none.
  at::Tensor indices;
  /// True where a record is real.
  at::Tensor mask;
};

/// For code that needs as many batches, and as large, on every rank. Not for private training.
PaddedBatches padded_batches(const Shard& shard, std::int64_t batch_size);

/// The real rows of all ranks in dataset order, on every rank. `indices`, and any `mask`, have the
/// shape of the leading dimensions of `values`. Collective. Throws std::invalid_argument if a
/// record comes twice, which is padding that no mask marks.
at::Tensor gather_rows(const at::Tensor& values, const at::Tensor& indices,
                       const std::optional<at::Tensor>& mask = {},
                       const World& process_group = World::from_launcher());

}  // namespace shoal
