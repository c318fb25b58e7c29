#include <algorithm>
#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <ranges>

#include "privacy/sampling/batch_source.h"
#include "tests/support/statistics.h"

namespace shoal::detail {
namespace {

using testing::binomial_weights;
using testing::fits;
using testing::fits_uniform;

const Key kKey = Key::insecure_from_seed(5);

unsigned mask_of(const std::vector<std::int64_t>& batch) {
  unsigned mask = 0;
  for (const std::int64_t record : batch) {
    mask += 1U << record;
  }
  return mask;
}

// Holds the joint law of two consecutive batches of five records against independent batches, in
// which a subset's weight depends on its size alone.
bool batches_fit(const Sampling& sampling, const std::function<double(int)>& weight_of_size) {
  const BatchSource source(sampling, kKey);
  std::vector<double> counts(1024);
  std::vector<double> weights;
  for (std::int64_t step = 0; step < 40'000; step += 2) {
    ++counts.at(32 * mask_of(source.batch_at(step)) + mask_of(source.batch_at(step + 1)));
  }
  weights.reserve(1024);
  for (unsigned pair = 0; pair < 1024; ++pair) {
    weights.push_back(weight_of_size(std::popcount(pair / 32)) *
                      weight_of_size(std::popcount(pair % 32)));
  }
  return fits(counts, weights);
}

double poisson_weight(int size) {
  return std::pow(0.4, size) * std::pow(0.6, 5 - size);
}

}  // namespace

TEST_CASE("Poisson includes records independently of each other and of other steps") {
  CHECK(batches_fit(Poisson{5, 2}, poisson_weight));
  CHECK_FALSE(batches_fit(BallsInBins{5, 2}, poisson_weight));
}

TEST_CASE("TruncatedPoisson cuts a large batch to a uniformly random subset") {
  const std::vector<double> sizes = binomial_weights(5, 0.4);
  const double at_cap = std::reduce(sizes.begin() + 2, sizes.end()) / 10;
  CHECK(batches_fit(TruncatedPoisson{5, 2, 2}, [&](int size) {
    return size < 2 ? poisson_weight(size) : (size == 2 ? at_cap : 0);
  }));
}

TEST_CASE("FixedSize draws each subset equally often") {
  const int batch = GENERATE(1, 2, 4);
  CHECK(batches_fit(FixedSize{5, batch}, [&](int size) { return size == batch ? 1 : 0; }));
}

TEST_CASE("Shuffle draws each order, and BallsInBins each assignment, equally often") {
  const auto [sampling, outcomes] =
      GENERATE(std::pair<Sampling, std::size_t>{Shuffle{5, 2}, 120},
               std::pair<Sampling, std::size_t>{BallsInBins{5, 2}, 243});
  const BatchSource source(sampling, kKey);
  std::map<std::vector<std::vector<std::int64_t>>, double> seen;
  for (int epoch = 0; epoch < 10'000; ++epoch) {
    ++seen[{source.batch(epoch, 0), source.batch(epoch, 1), source.batch(epoch, 2)}];
  }
  CHECK(seen.size() == outcomes);
  const auto counts = std::views::values(seen);
  CHECK(fits_uniform({counts.begin(), counts.end()}));
}

TEST_CASE("a long shuffle sends every record everywhere") {
  const BatchSource source(Shuffle{200, 200}, kKey);
  std::vector<double> counts(40'000);
  for (int epoch = 0; epoch < 4000; ++epoch) {
    std::size_t position = 0;
    for (const std::int64_t record : source.batch(epoch, 0)) {
      ++counts[200 * position++ + record];
    }
  }
  CHECK(fits_uniform(counts));
}

TEST_CASE("930 records in batches of 10 are sampled at 10/930, with binomial batch sizes") {
  const BatchSource source(Poisson{930, 10}, kKey);
  std::vector<double> sizes(931);
  std::vector<double> inclusions(930);
  for (int step = 0; step < 60'000; ++step) {
    const std::vector<std::int64_t> batch = source.batch_at(step);
    ++sizes[batch.size()];
    for (const std::int64_t record : batch) {
      ++inclusions.at(record);
    }
  }
  CHECK(fits(sizes, binomial_weights(930, 10.0 / 930)));
  CHECK(fits_uniform(inclusions));
  // A rate of 1/92 would be eight deviations away.
  CHECK(std::abs(std::reduce(inclusions.begin(), inclusions.end()) - 600'000) < 4 * 770);
}

TEST_CASE("huge datasets cost only their batch, and rates of 1e-9 and less are kept") {
  const Sampling sampling =
      GENERATE(Sampling(Poisson{10'000'000'000, 10}), Sampling(Poisson{kMaxDatasetSize, 10}),
               Sampling(FixedSize{kMaxDatasetSize, 10}));
  const BatchSource source(sampling, kKey);
  std::vector<double> places(100);
  std::vector<double> low_bits(64);
  for (int step = 0; step < 10'000; ++step) {
    for (const std::int64_t record : source.batch_at(step)) {
      ++places.at(record / (dataset_size(sampling) / 100));
      ++low_bits[record % 64];
    }
  }
  CHECK(std::abs(std::reduce(places.begin(), places.end()) - 100'000) < 4 * 317);
  CHECK(fits_uniform(places));
  CHECK(fits_uniform(low_bits));
}

}  // namespace shoal::detail
