#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "shoal/privacy/key.h"
#include "shoal/privacy/sampling.h"
#include "shoal/privacy/shard.h"
#include "shoal/world.h"

namespace shoal {

struct BatchMemoryManagerOptions {
  /// The most examples in one physical batch. Left out, a share is not cut.
  std::optional<std::int64_t> physical_batch_size;
  /// Rank 0's is used, as it is, so a Sampler with the same key draws the same batches.
  std::optional<Key> key;
  /// The launcher's ranks if left out.
  std::optional<World> process_group;
  /// With a shard, a rank's share is the drawn records that it owns.
  std::optional<Shard> shard;
  std::optional<Seconds> timeout;
};

/// Knows this rank's share of each logical batch, refuses any other, and cuts it into physical
/// batches. Engine and Mechanism do this themselves; this class is for a loop of your own. It adds
/// no noise and charges nothing. Steps are counted from 0, through all epochs.
class BatchMemoryManager {
 public:
  /// Collective. Throws PrivacyError on every rank if their samplings or shards differ.
  explicit BatchMemoryManager(const Sampling& sampling,
                              const BatchMemoryManagerOptions& options = {});
  BatchMemoryManager(BatchMemoryManager&&) noexcept;
  BatchMemoryManager& operator=(BatchMemoryManager&&) noexcept;
  ~BatchMemoryManager();

  /// This rank's share of a step, as int64 tensors of dataset indices. None is empty, so an empty
  /// share gives no batch at all.
  std::vector<at::Tensor> physical_batches(std::int64_t step) const;

  /// Cuts `indices`, which must be this rank's share of the step in any order. Collective: if any
  /// rank has too many, too few, repeated or foreign examples, all throw a PrivacyError naming it.
  std::vector<at::Tensor> split(std::int64_t step, const at::Tensor& indices) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
