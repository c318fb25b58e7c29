#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <numeric>

#include "privacy/audit/tail_bounds.h"
#include "tests/audit/simulated_traces.h"
#include "tests/support/statistics.h"

namespace shoal {
namespace {

using testing::Batches;
using testing::drawn_batches;

bool finds(const std::string& kind, const Batches& batches, const Sampling& claim) {
  return std::ranges::count(testing::findings_on(batches, claim), kind, &Finding::kind) == 1;
}

const Sampling kPoisson = Poisson{1000, 50};
const Sampling kTruncated = TruncatedPoisson{1000, 50, 52};
const Sampling kFixed = FixedSize{1000, 50};
const Sampling kShuffle = Shuffle{1000, 50};
const Sampling kBins = BallsInBins{1000, 50};

}  // namespace

TEST_CASE("tail bounds lie above the exact binomial tail, and not far above") {
  const std::vector<double> law = testing::binomial_weights(300, 0.1);
  const auto ten_trials = detail::CountLaw::binomial(10, 0.1);
  for (const int count : {0, 5, 20, 45, 70, 150}) {
    const double exact = std::log(count < 30 ? std::reduce(law.begin(), law.begin() + count + 1)
                                             : std::reduce(law.begin() + count, law.end()));
    for (const double bound : {detail::log_binomial_tail(300, 0.1, count),
                               detail::log_sum_tail(ten_trials, std::identity(), 30, count)}) {
      CHECK(bound >= exact - 1e-9);
      CHECK(bound < exact + 4);
    }
  }
}

TEST_CASE("honest logs raise a false alarm less than once in a thousand") {
  const std::size_t sampler = GENERATE(0, 1, 2, 3, 4);
  CHECK(testing::false_alarms(sampler, 2100) <= 2);
}

TEST_CASE("each sampler's log is told from every other's") {
  const auto [ran, claim, kind] = GENERATE(table<Sampling, Sampling, std::string>({
      {kTruncated, kPoisson, "not_poisson"},
      {kFixed, kPoisson, "not_poisson"},
      {kShuffle, kPoisson, "not_poisson"},
      {kBins, kPoisson, "not_poisson"},
      {kPoisson, kTruncated, "batch_size"},
      {kFixed, kTruncated, "not_truncated_poisson"},
      {kPoisson, kFixed, "batch_size"},
      {kShuffle, kFixed, "not_fixed_size"},
      {kFixed, kShuffle, "repeated_in_epoch"},
      {kBins, kShuffle, "batch_size"},
      {kPoisson, kBins, "repeated_in_epoch"},
      {kShuffle, kBins, "not_balls_in_bins"},
      {Poisson{1000, 53}, kPoisson, "batch_size"},
      {Poisson{980, 50}, kPoisson, "not_poisson"},
  }));
  CHECK(finds(kind, drawn_batches(ran, 400, 1), claim));
}

TEST_CASE("a fraction of one shuffled epoch is not Poisson") {
  CHECK(finds("not_poisson", drawn_batches(Shuffle{60'000, 600}, 5, 1), Poisson{60'000, 600}));
  CHECK(
      finds("not_fixed_size", drawn_batches(Shuffle{60'000, 600}, 10, 1), FixedSize{60'000, 600}));
}

TEST_CASE("draws that come back are found, however small the batch") {
  const Sampling sampling = GENERATE(kPoisson, kFixed, kShuffle, kBins, Sampling(Shuffle{20, 1}));
  Batches batches = drawn_batches(sampling, 40, 2);
  std::copy_n(batches.begin(), 20, batches.begin() + 20);
  CHECK(finds("same_order_every_epoch", batches, sampling));
}

TEST_CASE("faults planted in an honest Poisson log are found") {
  Batches batches = drawn_batches(kPoisson, 200, 3);
  REQUIRE(testing::findings_on(batches, kPoisson).empty());
  std::string kind = "not_poisson";
  SECTION("a step that is run twice") {
    batches[31] = batches[30];
    kind = "repeated_batch";
  }
  SECTION("a skipped step") {
    batches[7].clear();
    kind = "batch_size";
  }
  SECTION("one repeat") {
    batches[9].push_back(batches[9][0]);
    kind = "repeated_in_step";
  }
  SECTION("a negative index") {
    batches[0][0] = -1;
    kind = "index_out_of_range";
  }
  SECTION("one favoured record") {
    for (std::size_t step = 0; step < batches.size(); step += 4) {
      std::erase(batches[step], 500);
      batches[step].push_back(500);
    }
  }
  SECTION("runs of records from a random start") {
    for (auto& batch : batches) {
      std::iota(batch.begin(), batch.end(), batch[0] * 37);
      std::ranges::for_each(batch, [](std::int64_t& index) { index %= 1000; });
    }
  }
  CHECK(finds(kind, batches, kPoisson));
}

TEST_CASE("truncation by position, and bins that lose records, are found") {
  Batches cut = drawn_batches(kPoisson, 200, 4);
  for (auto& batch : cut) {
    batch.resize(std::min<std::size_t>(batch.size(), 52));
  }
  CHECK(finds("not_truncated_poisson", cut, kTruncated));
  Batches bins = drawn_batches(kBins, 40, 4);
  bins[25].pop_back();
  CHECK(finds("missing_in_epoch", bins, kBins));
}

}  // namespace shoal
