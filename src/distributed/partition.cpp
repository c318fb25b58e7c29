#include "shoal/partition.h"

#include <ATen/ops/tensor.h>

#include <array>
#include <cstddef>
#include <utility>
#include <vector>

namespace shoal {
namespace {

std::vector<std::vector<std::int64_t>> gather_index_lists(std::span<const std::int64_t> list,
                                                          const World& world) {
  std::vector<std::vector<std::int64_t>> lists;
  for (const at::Tensor& gathered :
       world.all_gather(at::tensor(at::IntArrayRef(list.data(), list.size()), at::kLong))) {
    const at::Tensor values = gathered.contiguous();
    const auto* first = values.const_data_ptr<std::int64_t>();
    lists.emplace_back(first, first + values.numel());
  }
  return lists;
}

}  // namespace

PartitionCheck check_partition(const PartitionPart& part, const World& world,
                               std::span<const std::int64_t> validation) {
  const auto headers = gather_index_lists(
      std::array{part.dataset_size, static_cast<std::int64_t>(part.fingerprint)}, world);
  auto owned = gather_index_lists(part.indices, world);
  const auto held_out = gather_index_lists(validation, world);
  std::vector<PartitionPart> parts;
  std::vector<std::int64_t> all_held_out;
  for (std::size_t rank = 0; rank < headers.size(); ++rank) {
    parts.push_back(
        {headers[rank][0], static_cast<std::uint64_t>(headers[rank][1]), std::move(owned[rank])});
    all_held_out.insert(all_held_out.end(), held_out[rank].begin(), held_out[rank].end());
  }
  return check_partition(parts, all_held_out);
}

PartitionCheck check_partition(const Shard& shard, const World& world,
                               std::span<const std::int64_t> validation) {
  return check_partition(partition_part(shard), world, validation);
}

}  // namespace shoal
