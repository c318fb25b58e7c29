#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "src/distributed/lockstep.h"
#include "src/mechanism/portion.h"
#include "src/model/parameters.h"
#include "src/model/sum.h"

namespace shoal::detail {

// This rank's shards of one step's sum. A window has one unit's whole gradients, and closing it
// reduce-scatters them, so no rank ever holds the whole sum.
class ShardedSum final : public model::Windows {
 public:
  ShardedSum(const model::Parameters& parameters, World group, Lockstep& lockstep);

  at::Tensor open(std::size_t window) override;
  void close() override;
  // Takes this rank's shards of a window that only other ranks are closing.
  void fill(std::size_t window);

  // The shards, to which the other replicas of the model have yet to be added.
  Portion portion(World replicas) const;
  // Once that portion is released: sets each shard's `.grad`.
  void assign_gradients() const;

 private:
  struct Chunk {
    const model::Slot* slot;
    // In `shards_`, where it is padded to the length of the longest.
    std::int64_t offset;
    std::int64_t length;
  };

  // Of the rows that each rank is to get.
  at::Tensor by_rank(std::size_t window, const at::Tensor& values) const;
  void reduce(std::size_t window, const at::Tensor& rows);

  const model::Parameters& parameters_;
  World group_;
  Lockstep& lockstep_;
  // By window, whose chunks lie end to end.
  std::vector<std::vector<Chunk>> chunks_;
  at::Tensor shards_;
  std::size_t open_window_ = 0;
  at::Tensor open_values_;
};

// Those of window 0, for a sum with `flat_size` values there.
std::vector<Stretch> stretches_of_flat_sum(const model::Parameters& parameters,
                                           std::int64_t flat_size);

}  // namespace shoal::detail
