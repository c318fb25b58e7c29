#include "shoal/privacy/sampler.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>
#include <set>

#include "privacy/sampling/batch_source.h"
#include "tests/support/warnings.h"

namespace shoal {
namespace {

using Catch::Matchers::ContainsSubstring;
using Batch = std::vector<std::int64_t>;

const Key kKey = Key::insecure_from_seed(6);

std::vector<Sampling> every_sampling(std::int64_t records, std::int64_t batch) {
  return {Poisson{records, batch},       TruncatedPoisson{records, batch, batch + 1},
          FixedSize{records, batch},     Shuffle{records, batch},
          Shuffle{records, batch, true}, BallsInBins{records, batch}};
}

Sampler sampler_for(const Sampling& sampling, int rank = 0, int world_size = 1) {
  return Sampler(sampling, {.key = kKey, .rank = rank, .world_size = world_size});
}

std::vector<Batch> one_pass(Sampler& sampler) {
  std::vector<Batch> batches;
  std::ranges::copy(sampler, std::back_inserter(batches));
  return batches;
}

std::vector<Batch> first_epoch(const Sampling& sampling, int rank = 0, int world_size = 1) {
  Sampler sampler = sampler_for(sampling, rank, world_size);
  return one_pass(sampler);
}

}  // namespace

TEST_CASE("the ranks' shares are even, and together the batch of one process") {
  for (const auto& [records, batch] : {std::pair(3, 3), {5, 2}, {101, 8}, {1500, 512}}) {
    for (const Sampling& sampling : every_sampling(records, batch)) {
      const std::vector<Batch> alone = first_epoch(sampling);
      CHECK(std::ssize(alone) == sampler_for(sampling).size());
      CHECK(std::ranges::all_of(alone, [](const Batch& indices) {
        return std::set(indices.begin(), indices.end()).size() == indices.size();
      }));
      for (const int world_size : {2, 3, 7}) {
        std::vector<Batch> joined(alone.size());
        for (int rank = 0; rank < world_size; ++rank) {
          const std::vector<Batch> shares = first_epoch(sampling, rank, world_size);
          REQUIRE(shares.size() == alone.size());
          for (std::size_t step = 0; step < alone.size(); ++step) {
            REQUIRE(shares[step].size() - alone[step].size() / world_size <= 1);
            joined[step].insert(joined[step].end(), shares[step].begin(), shares[step].end());
          }
        }
        CHECK(joined == alone);
      }
    }
  }
}

TEST_CASE("a fixed batch of 512 on two ranks is 256 on each") {
  CHECK(first_epoch(FixedSize{5120, 512}, 0, 2)[0].size() == 256);
  CHECK(first_epoch(FixedSize{5120, 512}, 1, 2)[0].size() == 256);
}

TEST_CASE("an epoch of Shuffle or BallsInBins holds each record once") {
  const auto records_of = [](const Sampling& sampling) {
    Batch records;
    for (const Batch& batch : first_epoch(sampling)) {
      records.insert(records.end(), batch.begin(), batch.end());
    }
    std::ranges::sort(records);
    return records;
  };
  Batch all(101);
  std::iota(all.begin(), all.end(), 0);
  CHECK(records_of(Shuffle{101, 8}) == all);
  CHECK(records_of(BallsInBins{101, 8}) == all);
  CHECK(first_epoch(Shuffle{101, 8}).back().size() == 5);
  const Batch kept = records_of(Shuffle{101, 8, true});
  CHECK(kept.size() == 96);
  CHECK(std::ranges::includes(all, kept));
}

TEST_CASE("a batch as large as the dataset is the whole dataset, and a larger one is refused") {
  for (const Sampling& sampling : every_sampling(10, 10)) {
    CHECK(first_epoch(sampling).at(0).size() == 10);
  }
  for (const Sampling& sampling : every_sampling(10, 16)) {
    CHECK_THROWS_AS(sampler_for(sampling), std::invalid_argument);
  }
  CHECK_THROWS_WITH(sampler_for(Shuffle{10'000'000'000, 10}), ContainsSubstring("use poisson"));
}

TEST_CASE("empty Poisson draws are served, not redrawn") {
  Sampler sampler = sampler_for(Poisson{10, 1});
  std::int64_t empty = 0;
  for (int epoch = 0; epoch < 300; ++epoch) {
    empty += std::ranges::count(one_pass(sampler), Batch{});
  }
  CHECK(std::abs(empty - 1046) < 4L * 26);  // 3000 * 0.9^10
}

TEST_CASE("epochs advance by themselves, and one that is served again warns") {
  const Sampling sampling = GENERATE(from_range(every_sampling(100, 10)));
  const testing::CapturedWarnings warnings;
  Sampler sampler = sampler_for(sampling);
  const std::vector<Batch> first = one_pass(sampler);
  const std::vector<Batch> second = one_pass(sampler);
  CHECK(first != second);
  CHECK(warnings.messages().empty());
  sampler.set_epoch(1);
  CHECK(one_pass(sampler) == second);
  CHECK(warnings.count("epoch 1") == 1);
  CHECK_THROWS_AS(sampler.set_epoch(-1), std::invalid_argument);
}

TEST_CASE("samplers without a key draw different batches") {
  const Sampling sampling = GENERATE(from_range(every_sampling(100, 10)));
  Sampler one(sampling, {.rank = 0, .world_size = 1});
  Sampler other(sampling, {.rank = 0, .world_size = 1});
  CHECK(one_pass(one) != one_pass(other));
}

TEST_CASE("several ranks refuse a key that they do not share") {
  CHECK_THROWS_AS(Sampler(Poisson{10, 2}, {.rank = 0, .world_size = 2}), PrivacyError);
  CHECK_THROWS_AS(Sampler(Poisson{10, 2}, {.key = Key(), .rank = 1, .world_size = 2}),
                  PrivacyError);
  CHECK_THROWS_AS(sampler_for(Poisson{10, 2}, 2, 2), std::invalid_argument);
}

TEST_CASE("an order seed brings back Shuffle's batches, and no secret ones") {
  for (const Sampling& sampling : every_sampling(1000, 50)) {
    const detail::BatchSource before(sampling, Key());
    const detail::BatchSource resumed(sampling, Key(), before.order_seed());
    CHECK((before.batch_at(27) == resumed.batch_at(27)) ==
          std::holds_alternative<Shuffle>(sampling));
  }
}

}  // namespace shoal
