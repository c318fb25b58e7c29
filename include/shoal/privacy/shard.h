#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

namespace detail {
class RecordOrder;
}

enum class ShardStrategy {
  round_robin,  ///< record i goes to part i mod world_size
  contiguous,   ///< consecutive runs of records
  shuffled,     ///< by a permutation that depends on the seed and the epoch alone
  stratified,   ///< parts differ by at most one record in every class, and in total
};

std::string_view name_of(ShardStrategy strategy);
/// Throws std::invalid_argument for a name that is none of the four.
ShardStrategy parse_shard_strategy(std::string_view name);

struct ShardOptions {
  ShardStrategy strategy = ShardStrategy::round_robin;
  /// For `shuffled`. It is public: the guarantee does not depend on where a record lives.
  std::uint64_t seed = 0;
  /// One for each record. `stratified` needs them; otherwise they only feed the statistics.
  std::optional<std::vector<std::int64_t>> labels;
  /// Leaves dataset_size % world_size records out, so that all parts are equal in size.
  bool drop_last = false;
  /// How many ranks hold each part. Rank r holds parts r, r + 1, ..., modulo world_size.
  int copies = 1;
};

/// Exact counts from the data. They are not private.
struct ShardStatistics {
  /// The records that each rank owns.
  std::vector<std::int64_t> sizes;
  /// The records that no rank owns, because of `drop_last`.
  std::int64_t dropped = 0;
  /// The largest size over the smallest: infinite if only some ranks have nothing, 1 if all have.
  double imbalance_ratio = 1;
  /// Whether imbalance_ratio is at most 1.1.
  bool balanced = true;
  /// For each rank, how many of its records have each label. Empty without labels.
  std::vector<std::map<std::int64_t, std::int64_t>> label_counts;

  /// A table for people to read.
  std::string to_string() const;
};

/// One rank's view of a dataset that is cut into world_size parts, without padding. Rank p owns
/// part p until it is handed over. Ranks with the same arguments compute the same partition.
/// A bad index throws std::out_of_range, and any other bad argument std::invalid_argument.
class Shard {
 public:
  Shard(std::int64_t dataset_size, int rank, int world_size, ShardOptions options = {});
  /// With the launcher's rank and world size.
  explicit Shard(std::int64_t dataset_size, ShardOptions options = {});

  /// The global indices of the records that this rank holds, in local order.
  std::vector<std::int64_t> indices() const;
  /// Those that it also owns. They differ from indices() only with `copies`.
  std::vector<std::int64_t> owned_indices() const;
  /// The number of records that this rank holds.
  std::int64_t size() const;

  std::int64_t to_global(std::int64_t local_index) const;
  /// Nothing if this rank does not hold the record.
  std::optional<std::int64_t> to_local(std::int64_t global_index) const;
  /// The one rank that trains on and counts the record; nothing if it was dropped.
  std::optional<int> owner_of(std::int64_t global_index) const;
  bool owns(std::int64_t global_index) const { return owner_of(global_index) == rank_; }

  /// Deals the records anew under `shuffled`, and changes nothing under the other strategies.
  void set_epoch(std::int64_t epoch);
  /// The ranks that hold a copy of `part`, its first owner first.
  std::vector<int> holders_of(int part) const;
  /// The rank that owns each part.
  const std::vector<int>& owners() const { return owners_; }
  /// Makes `new_owner`, which must hold `part`, its owner. Every rank must make the same call.
  void hand_over(int part, int new_owner);

  /// The number of records without an owner.
  std::int64_t dropped() const;
  ShardStatistics statistics() const;
  /// Equal on ranks that agree about where every record lives and who owns it.
  std::uint64_t fingerprint() const;

  std::int64_t dataset_size() const { return dataset_size_; }
  int rank() const { return rank_; }
  int world_size() const { return world_size_; }
  std::int64_t epoch() const { return epoch_; }
  const ShardOptions& options() const { return *options_; }

 private:
  struct Slot {
    int part;
    std::int64_t offset;
  };
  std::optional<Slot> slot_of(std::int64_t global_index) const;
  std::int64_t record_at(Slot slot) const;
  std::int64_t part_size(int part) const;
  int held_part(int copy) const;
  std::vector<std::int64_t> records(bool owned_only) const;

  std::int64_t dataset_size_;
  int rank_;
  int world_size_;
  std::int64_t epoch_ = 0;
  std::shared_ptr<const ShardOptions> options_;
  std::shared_ptr<const detail::RecordOrder> order_;
  std::vector<int> owners_;
};

/// The records of `dataset` that a shard holds, by local index. `dataset` takes global indices in
/// its operator[]. Both must outlive the view, which follows the shard's epoch.
template <typename Dataset>
class ShardView {
 public:
  ShardView(Dataset& dataset, const Shard& shard) : dataset_(&dataset), shard_(&shard) {}
  ShardView(Dataset& dataset, Shard&& shard) = delete;

  std::int64_t size() const { return shard_->size(); }
  decltype(auto) operator[](std::int64_t local_index) const {
    return (*dataset_)[shard_->to_global(local_index)];
  }

 private:
  Dataset* dataset_;
  const Shard* shard_;
};

/// What one rank says about its part of the data.
struct PartitionPart {
  std::int64_t dataset_size = 0;
  /// Shard::fingerprint(), or any value that ranks which agree have in common.
  std::uint64_t fingerprint = 0;
  /// The global indices that the rank owns.
  std::vector<std::int64_t> indices;
};

PartitionPart partition_part(const Shard& shard);

struct PartitionCheck {
  bool ranks_agree = true;
  bool disjoint = true;
  /// Every record has an owner, and no index lies outside the dataset.
  bool covers_dataset = true;
  bool disjoint_from_validation = true;
  /// One sentence for each check that failed.
  std::vector<std::string> problems;

  bool ok() const { return problems.empty(); }
};

/// Checks the parts of all ranks, given in rank order. Records in `validation` must have no owner,
/// and need none for the dataset to count as covered.
PartitionCheck check_partition(std::span<const PartitionPart> parts,
                               std::span<const std::int64_t> validation = {});

}  // namespace shoal
