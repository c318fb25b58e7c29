#include <algorithm>
#include <cstddef>
#include <iterator>

#include "privacy/base/require.h"
#include "shoal/privacy/shard.h"

namespace shoal {
namespace {

// Sorts, removes repeats, and returns how many there were.
std::int64_t make_set(std::vector<std::int64_t>& indices) {
  std::ranges::sort(indices);
  const auto repeats = std::ranges::unique(indices);
  const auto count = std::ssize(repeats);
  indices.erase(repeats.begin(), repeats.end());
  return count;
}

}  // namespace

PartitionPart partition_part(const Shard& shard) {
  return {shard.dataset_size(), shard.fingerprint(), shard.owned_indices()};
}

PartitionCheck check_partition(std::span<const PartitionPart> parts,
                               std::span<const std::int64_t> validation) {
  detail::require(!parts.empty(), "a partition check needs the part of every rank, got none");
  PartitionCheck check;
  const auto expect = [&check](bool holds, bool& verdict, const auto&... problem) {
    if (!holds) {
      verdict = false;
      check.problems.push_back(detail::text(problem...));
    }
  };

  const std::int64_t records = parts.front().dataset_size;
  const auto dissenter = std::ranges::find_if(parts, [&](const PartitionPart& part) {
    return part.dataset_size != records || part.fingerprint != parts.front().fingerprint;
  });
  expect(dissenter == parts.end(), check.ranks_agree, "rank ", dissenter - parts.begin(),
         " has another partition than rank 0; give all ranks the same arguments and epoch");

  std::vector<std::int64_t> owned;
  for (const PartitionPart& part : parts) {
    owned.insert(owned.end(), part.indices.begin(), part.indices.end());
  }
  const std::int64_t repeats = make_set(owned);
  expect(repeats == 0, check.disjoint, "the parts hold ", repeats,
         " repeats of records, which would be counted more than once");

  std::vector<std::int64_t> held_out(validation.begin(), validation.end());
  make_set(held_out);
  std::vector<std::int64_t> placed;
  std::ranges::set_union(owned, held_out, std::back_inserter(placed));
  const std::size_t leaked = owned.size() + held_out.size() - placed.size();
  expect(leaked == 0, check.disjoint_from_validation, leaked,
         " records of the validation set are also in the parts");

  const auto in_dataset = [records](std::int64_t index) { return index >= 0 && index < records; };
  const std::int64_t outside = std::ssize(owned) - std::ranges::count_if(owned, in_dataset);
  expect(outside == 0, check.covers_dataset, outside, " indices lie outside the dataset of ",
         records, " records");
  const std::int64_t missing = records - std::ranges::count_if(placed, in_dataset);
  expect(missing == 0, check.covers_dataset, missing, " of the ", records,
         " records have no owner");
  return check;
}

}  // namespace shoal
