#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace shoal {
class World;
}

namespace shoal::detail {

// A parameter that is cut along `dim` into one chunk for each rank. The last may be short or empty.
struct ShardedParameter {
  // This rank's chunk. It stands for the parameter in Model::parameters.
  at::Tensor shard;
  // What the model computes with. It has memory only while its unit is gathered.
  at::Tensor whole;
  // What the user and the optimizer hold.
  at::Tensor handle;
  std::int64_t dim = 0;
  // The parameters of a unit are gathered together. Units count from 0.
  std::size_t unit = 0;

  std::int64_t chunk_length(int ranks) const { return (whole.size(dim) + ranks - 1) / ranks; }
  at::DimVector padded_chunk_shape(int ranks) const;
};

// A model that PyTorch's FSDP2 has sharded. The Python package fills this in.
struct Sharding {
  // Fills `all` with every rank's `own`, which has its padded chunks of the unit end to end.
  using Gather =
      std::function<void(std::size_t unit, const at::Tensor& all, const at::Tensor& own)>;

  // In the order in which a unit's gather has them.
  std::vector<ShardedParameter> parameters;
  // The ranks that hold one copy of the model together, and those that hold this rank's shards.
  std::shared_ptr<const World> group;
  std::shared_ptr<const World> replicas;

  // Until hand_back(), the model gathers through this function, and reduces no gradient.
  std::function<void(Gather)> take_over;
  std::function<void()> hand_back;
  std::function<void(std::size_t unit)> gather_now;
  // Frees all that is gathered, and forgets the pass, wherever that stopped.
  std::function<void()> end_pass;
  // From the shards to the handles.
  std::function<void()> pass_gradients_on;
};

// Null unless there is a sharding, and `tensor` is one of its shards.
const ShardedParameter* find_sharded(const Sharding* sharding, const at::Tensor& tensor);

}  // namespace shoal::detail
