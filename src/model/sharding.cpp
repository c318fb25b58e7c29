#include "src/model/sharding.h"

#include <algorithm>

namespace shoal::detail {

at::DimVector ShardedParameter::padded_chunk_shape(int ranks) const {
  at::DimVector shape(whole.sizes());
  shape[dim] = chunk_length(ranks);
  return shape;
}

const ShardedParameter* find_sharded(const Sharding* sharding, const at::Tensor& tensor) {
  if (sharding == nullptr) {
    return nullptr;
  }
  const auto found = std::ranges::find_if(
      sharding->parameters, [&](const auto& parameter) { return parameter.shard.is_same(tensor); });
  return found == sharding->parameters.end() ? nullptr : &*found;
}

}  // namespace shoal::detail
