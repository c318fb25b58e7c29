#include "shoal/privacy/shard.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <random>
#include <ranges>

#include "tests/support/statistics.h"

namespace shoal {
namespace {

using Catch::Matchers::ContainsSubstring;
using Indices = std::vector<std::int64_t>;
using enum ShardStrategy;

std::vector<PartitionPart> parts_of(std::int64_t records, int ranks, const ShardOptions& options) {
  std::vector<PartitionPart> parts(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    parts[rank] = partition_part(Shard(records, rank, ranks, options));
  }
  return parts;
}

void require_consistent_maps(const Shard& shard) {
  const Indices held = shard.indices();
  const Indices owned = shard.owned_indices();
  REQUIRE(std::ssize(held) == shard.size());
  for (std::int64_t record = 0; record < shard.dataset_size(); ++record) {
    const std::int64_t local = std::ranges::find(held, record) - held.begin();
    REQUIRE(shard.to_local(record).value_or(shard.size()) == local);
    REQUIRE((local == shard.size() || shard.to_global(local) == record));
    REQUIRE(std::ranges::count(owned, record) == (shard.owns(record) ? 1 : 0));
  }
}

std::int64_t spread(const Indices& counts) {
  return std::ranges::max(counts) - std::ranges::min(counts);
}

}  // namespace

TEST_CASE("ten records on three ranks") {
  CHECK(Shard(10, 0, 3).indices() == Indices{0, 3, 6, 9});
  CHECK(Shard(10, 1, 3, {.strategy = contiguous}).indices() == Indices{4, 5, 6});
  CHECK(Shard(10, 0, 3, {.drop_last = true}).indices() == Indices{0, 3, 6});
  CHECK(Shard(10, 2, 3, {.copies = 2}).indices() == Indices{2, 5, 8, 0, 3, 6, 9});
  // Data that was laid out by this order must be found again, on any platform and in any release.
  CHECK(Shard(10, 0, 3, {.strategy = shuffled, .seed = 1}).indices() == Indices{2, 9, 4, 5});
}

TEST_CASE("every strategy gives an even partition, with maps that agree") {
  const ShardStrategy strategy = GENERATE(round_robin, contiguous, shuffled, stratified);
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const auto records = static_cast<std::int64_t>(trial < 8 ? trial : random() % 300);
    const int ranks = 1 + static_cast<int>(random() % 7);
    Indices labels(records);
    std::ranges::generate(labels, [&] { return std::min(random() % 6, random() % 6); });
    const ShardOptions options{strategy, random(), labels, trial % 3 == 0, 1 + trial % ranks};
    const Shard shard(records, trial % ranks, ranks, options);
    require_consistent_maps(shard);

    const PartitionCheck check = check_partition(parts_of(records, ranks, options));
    REQUIRE((check.ranks_agree && check.disjoint));
    REQUIRE(check.covers_dataset == (shard.dropped() == 0));
    ShardStatistics statistics = shard.statistics();
    REQUIRE(statistics.sizes[shard.rank()] == std::ssize(shard.owned_indices()));
    REQUIRE(spread(statistics.sizes) <= (options.drop_last ? 0 : 1));
    for (int label = 0; strategy == stratified && label < 6; ++label) {
      Indices counts;
      for (auto& of_rank : statistics.label_counts) {
        counts.push_back(of_rank[label]);
      }
      REQUIRE(spread(counts) <= 1);
    }
  }
}

TEST_CASE("shuffled shards are dealt anew and evenly in each epoch") {
  Shard shard(4, 0, 1, {.strategy = shuffled});
  std::map<Indices, double> orders;
  for (int epoch = 0; epoch < 5000; ++epoch) {
    shard.set_epoch(epoch);
    ++orders[shard.indices()];
  }
  const auto counts = std::views::values(orders);
  CHECK(counts.size() == 24);
  CHECK(testing::fits_uniform({counts.begin(), counts.end()}));

  const Shard huge(1'000'000'000'000'000, 2, 5, {.strategy = shuffled});
  CHECK(huge.to_local(huge.to_global(123'456'789'012)) == 123'456'789'012);
}

TEST_CASE("a part that is handed over still has exactly one owner") {
  std::vector<PartitionPart> parts;
  for (int rank = 0; rank < 3; ++rank) {
    Shard shard(10, rank, 3, {.copies = 2});
    CHECK(shard.holders_of(0) == std::vector{0, 2});
    CHECK_THROWS_WITH(shard.hand_over(0, 1), ContainsSubstring("holds no copy"));
    shard.hand_over(0, 2);
    require_consistent_maps(shard);
    CHECK(shard.statistics().sizes == Indices{0, 3, 7});
    parts.push_back(partition_part(shard));
  }
  CHECK(check_partition(parts).ok());
  parts[0] = partition_part(Shard(10, 0, 3, {.copies = 2}));
  CHECK_FALSE(check_partition(parts).ranks_agree);
  CHECK_FALSE(check_partition(parts).disjoint);
}

TEST_CASE("the partition check finds each planted fault") {
  const std::vector<PartitionPart> honest = parts_of(10, 3, {.strategy = shuffled});
  auto parts = honest;
  parts[1] = parts_of(10, 3, {.strategy = shuffled, .seed = 1})[1];
  CHECK_THAT(check_partition(parts).problems.at(0), ContainsSubstring("rank 1"));
  parts = honest;
  parts[2].indices.push_back(parts[0].indices[0]);
  CHECK_FALSE(check_partition(parts).disjoint);
  parts[2].indices.back() = 10;
  CHECK_FALSE(check_partition(parts).covers_dataset);

  parts = honest;
  const Indices validation{parts[0].indices.back()};
  CHECK_FALSE(check_partition(parts, validation).disjoint_from_validation);
  parts[0].indices.pop_back();
  CHECK_FALSE(check_partition(parts).covers_dataset);
  CHECK(check_partition(parts, validation).ok());
  CHECK(check_partition(honest, Indices{10, 11}).ok());
}

TEST_CASE("statistics give the imbalance, and say that they are not private") {
  CHECK(Shard(21, 0, 2).statistics().balanced);
  CHECK_FALSE(Shard(19, 0, 2).statistics().balanced);
  CHECK(Shard(10, 0, 3).statistics().imbalance_ratio == 4.0 / 3);
  CHECK(std::isinf(Shard(3, 0, 7).statistics().imbalance_ratio));
  CHECK(Shard(0, 0, 7).statistics().imbalance_ratio == 1);
  const std::string report =
      Shard(4, 0, 2, {.labels = Indices{7, 9, 7, 7}}).statistics().to_string();
  CHECK_THAT(report, ContainsSubstring("7:1  9:1") && ContainsSubstring("not private"));
}

TEST_CASE("a view reads a dataset by local index") {
  const std::string letters = "abcdefghij";
  const Shard shard(10, 1, 3);
  const ShardView view(letters, shard);
  CHECK(view.size() == 3);
  CHECK(view[2] == 'h');
  CHECK_THROWS_AS(view[3], std::out_of_range);
}

TEST_CASE("bad shards and indices are refused") {
  CHECK_THROWS_WITH(Shard(10, 0, 2, {.strategy = stratified}), ContainsSubstring("needs labels"));
  CHECK_THROWS_AS(Shard(10, 0, 2, {.labels = Indices{1}}), std::invalid_argument);
  CHECK_THROWS_AS(Shard(10, 0, 2, {.copies = 3}), std::invalid_argument);
  CHECK_THROWS_AS(Shard(10, 2, 2), std::invalid_argument);
  CHECK_THROWS_AS(Shard(10, 0, 0), std::invalid_argument);
  CHECK_THROWS_AS(Shard(-1, 0, 2), std::invalid_argument);
  CHECK_THROWS_AS(parse_shard_strategy("weighted"), std::invalid_argument);
  CHECK_THROWS_AS(Shard(10, 0, 2).to_global(-1), std::out_of_range);
  CHECK_THROWS_AS(Shard(10, 0, 2).to_local(10), std::out_of_range);
}

}  // namespace shoal
