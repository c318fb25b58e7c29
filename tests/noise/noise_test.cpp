#include "privacy/noise/noise.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <numbers>
#include <numeric>
#include <stdexcept>

#include "privacy/noise/job_core.h"
#include "tests/support/statistics.h"

namespace shoal::detail {
namespace {

const Key kKey = Key::insecure_from_seed(11);

std::vector<double> noise(std::size_t count, const NoiseRequest& request, const Key& key = kKey) {
  std::vector<double> values(count);
  add_noise(values, key, request);
  return values;
}

// Each cell has six points of the grid, which is 1/64, and so ends midway between two.
constexpr double kHalfPoint = 1.0 / 128;
constexpr double kCell = 6.0 / 64;

bool fits_normal(const std::vector<double>& values) {
  std::vector<double> counts(120);
  std::vector<double> weights;
  for (const double value : values) {
    ++counts[static_cast<std::size_t>(std::clamp((value + kHalfPoint) / kCell + 60, 0.0, 119.0))];
  }
  for (int cell = -60; cell < 60; ++cell) {
    const auto below = [](int edge) {
      return std::erf((edge * kCell - kHalfPoint) / std::numbers::sqrt2);
    };
    weights.push_back(below(cell + 1) - below(cell));
  }
  return testing::fits(counts, weights);
}

// The correlation of standard normal values, in standard errors.
double correlation(std::span<const double> a, std::span<const double> b) {
  return std::abs(std::inner_product(b.begin(), b.end(), a.begin(), 0.0)) / std::sqrt(b.size());
}

}  // namespace

TEST_CASE("the noise is normal, tails included") {
  std::vector<double> values = noise(8'000'000, {.stddev = 1});
  CHECK(fits_normal(values));
  for (const double limit : {3.0, 4.0, 4.5}) {
    const double expected = 8e6 * std::erfc((limit + kHalfPoint) / std::numbers::sqrt2);
    const auto seen = std::ranges::count_if(values, [&](double z) { return std::abs(z) > limit; });
    CHECK(std::abs(static_cast<double>(seen) - expected) < 4 * std::sqrt(expected));
  }
  CHECK_FALSE(fits_normal(noise(8'000'000, {.stddev = 0.995})));
}

TEST_CASE("the noise is independent across positions, steps and keys") {
  constexpr std::size_t kCount = 512'000;
  const std::vector<double> values = noise(kCount, {.stddev = 1});
  for (const std::size_t lag : {1, 2, 4, 8, 64, 512, 1024}) {
    CHECK(correlation(values, std::span(values).subspan(lag)) < 4);
  }
  CHECK(correlation(values, noise(kCount, {.step = 1, .stddev = 1})) < 4);
  CHECK(correlation(values, noise(kCount, {.step = 1ULL << 32, .stddev = 1})) < 4);
  CHECK(correlation(values, noise(kCount, {.offset = 1LL << 35, .stddev = 1})) < 4);
  CHECK(correlation(values, noise(kCount, {.stddev = 1}, Key::insecure_from_seed(12))) < 4);
  // The two values of a pair share a radius, which must not tie their sizes together.
  std::vector<double> cells(16);
  const std::vector<double> fine = noise(kCount, {.stddev = 1.99});
  std::vector<double> sorted = fine;
  std::ranges::sort(sorted);
  const auto quartile = [&](double z) {
    return (z > sorted[kCount / 4]) + (z > sorted[kCount / 2]) + (z > sorted[3 * kCount / 4]);
  };
  std::vector<double> shares(4);
  for (std::size_t i = 0; i < kCount; ++i) {
    if (i % kTile < kHalfTile) {
      ++cells[4 * quartile(fine[i]) + quartile(fine[i + kHalfTile])];
    }
    ++shares[quartile(fine[i])];
  }
  std::vector<double> products(16);
  for (std::size_t cell = 0; cell < 16; ++cell) {
    products[cell] = shares[cell / 4] * shares[cell % 4];
  }
  CHECK(testing::fits(cells, products));
}

TEST_CASE("the noise does not depend on how the sum is sliced") {
  const std::array weights{1.0, -0.5, -0.125};
  const NoiseRequest whole{.step = 9, .stddev = 2.5, .scale = 0.125, .weights = weights};
  std::vector<double> expected(5000, 0.7);
  add_noise(expected, kKey, whole);
  for (const std::int64_t size : {3, 8, 77, 1023, 1025, 4999}) {
    std::vector<double> found(5000, 0.7);
    for (NoiseRequest part = whole; part.offset < 5000; part.offset += size) {
      add_noise(std::span(found).subspan(part.offset, std::min(size, 5000 - part.offset)), kKey,
                part);
    }
    CHECK(found == expected);
  }
}

TEST_CASE("a noisy sum keeps no bit of the data below the grid") {
  for (const double stddev : {1e-9, 0.1, 1.0, 3e7}) {
    const double grid = noise_grid(stddev);
    CHECK(std::exp2(std::round(std::log2(grid))) == grid);
    CHECK((grid <= stddev / 64 && grid > stddev / 128));
    std::vector<double> values(1'000'000, -grid / 3);
    add_noise(values, kKey, {.stddev = stddev});
    CHECK(std::ranges::all_of(values, [&](double v) { return v / grid == std::rint(v / grid); }));
    CHECK(std::ranges::count(values, 0.0) > 0);
    CHECK(std::ranges::none_of(values, [](double v) { return v == 0 && std::signbit(v); }));
  }
}

TEST_CASE("without noise a sum is only scaled, and bad requests are refused") {
  std::vector<double> values{1e-30, 3};
  add_noise(values, kKey, {.scale = 0.5});
  CHECK(values == std::vector{5e-31, 1.5});
  const std::array two_steps{1.0, -0.5};
  const std::array scaled{0.5};
  for (const NoiseRequest& request : std::vector<NoiseRequest>{{.weights = two_steps},
                                                               {.weights = scaled},
                                                               {.weights = {}},
                                                               {.stddev = -1},
                                                               {.stddev = NAN},
                                                               {.stddev = INFINITY},
                                                               {.offset = -1},
                                                               {.scale = NAN}}) {
    CHECK_THROWS_AS(add_noise(values, kKey, request), std::invalid_argument);
  }
}

}  // namespace shoal::detail
