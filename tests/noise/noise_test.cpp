#include "privacy/noise/noise.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>
#include <numbers>
#include <numeric>
#include <stdexcept>

#include "privacy/noise/chacha_core.h"
#include "privacy/random/stream.h"
#include "tests/kernels/vector_targets.h"
#include "tests/support/statistics.h"

namespace shoal::detail {
namespace {

const Key kKey = Key::insecure_from_seed(11);

std::vector<double> noise(std::size_t count, const NoiseRequest& request, const Key& key = kKey) {
  std::vector<double> values(count);
  add_noise(values, key, request);
  return values;
}

// Box-Muller in long double with the maths library, from the bits that the core documents.
std::pair<long double, long double> reference_pair(std::uint64_t first, std::uint64_t second) {
  const long double low = (first & 0xFFF) + (second >> 52 & 0x3FF) * 4096;
  const long double uniform = std::ldexp(first >> 12, -52) + std::ldexp(low + 0.5L, -74);
  const long double radius = std::sqrt(-2 * std::log(uniform));
  const long double angle =
      (std::ldexp(second << 12 >> 12, -52) - 0.5L) * std::numbers::pi_v<long double> / 2;
  const long double x = radius * std::cos(angle) * (second >> 63 != 0 ? -1 : 1);
  const long double y = radius * std::sin(angle);
  return (second >> 62 & 1) != 0 ? std::pair(y, x) : std::pair(x, y);
}

// In cells of a tenth of a deviation, out to six.
bool fits_normal(const std::vector<double>& values) {
  std::vector<double> counts(120);
  std::vector<double> weights;
  for (const double value : values) {
    ++counts[static_cast<std::size_t>(std::clamp(value * 10 + 60, 0.0, 119.0))];
  }
  for (int cell = -60; cell < 60; ++cell) {
    weights.push_back(std::erf((cell + 1) / std::sqrt(200)) - std::erf(cell / std::sqrt(200)));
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
    const double expected = 8e6 * std::erfc(limit / std::numbers::sqrt2);
    const auto seen = std::ranges::count_if(values, [&](double z) { return std::abs(z) > limit; });
    CHECK(std::abs(static_cast<double>(seen) - expected) < 4 * std::sqrt(expected));
  }
  CHECK_FALSE(fits_normal(noise(8'000'000, {.stddev = 0.995})));
}

TEST_CASE("the far tail, which no sample reaches, follows the exact transform") {
  RandomStream random(kKey, 0);
  double worst = 0;
  for (int i = 0; i < 200'000; ++i) {
    const std::uint64_t first = random.word() >> (i % 64);
    const std::uint64_t second = random.word();
    const Point found = gaussian_pair(first, second, 1);
    const auto [x, y] = reference_pair(first, second);
    worst = std::max(worst, static_cast<double>(std::hypot(found.x - x, found.y - y)));
  }
  CHECK(worst < 1e-13);
  CHECK(std::abs(gaussian_radius(uniform_for_radius(0, 0)) - std::sqrt(150 * std::numbers::ln2)) <
        1e-12);
  CHECK(gaussian_radius(uniform_for_radius(UINT64_MAX, UINT64_MAX)) == 0);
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
  const auto quartile = [](double z) { return (z > -0.67449) + (z > 0) + (z > 0.67449); };
  for (std::size_t i = 0; i < kCount; ++i) {
    if (i % kTile < kHalfTile) {
      ++cells[4 * quartile(values[i]) + quartile(values[i + kHalfTile])];
    }
  }
  CHECK(testing::fits_uniform(cells));
}

TEST_CASE("every vector level adds, rounds and scales as the reference does") {
  const testing::ForcedTarget target(GENERATE(from_range(testing::vector_targets())));
  CAPTURE(target.name());
  constexpr std::size_t kCount = 20'480;
  const NoiseRequest request{.step = 5, .stddev = 0.3, .scale = 1.0 / 3};
  const double grid = 0x1p-18;
  std::vector<std::uint64_t> words(kCount);
  KeyStream(kKey, request.step).fill(words);
  std::vector<double> values(kCount);
  std::vector<double> expected(kCount);
  for (std::size_t i = 0; i < kCount; ++i) {
    values[i] = static_cast<float>(std::sin(i));
    const std::size_t first = i % kTile < kHalfTile ? i : i - kHalfTile;
    const auto [x, y] = reference_pair(words[first], words[first + kHalfTile]);
    const long double sum = values[i] + request.stddev * (i == first ? x : y);
    expected[i] = static_cast<double>(std::rint(sum / grid) * grid) * request.scale;
  }
  std::vector<float> floats(values.begin(), values.end());
  add_noise(values, kKey, request);
  add_noise(floats, kKey, request);
  CHECK(values == expected);
  CHECK(floats == std::vector<float>(expected.begin(), expected.end()));
}

TEST_CASE("the noise does not depend on how the sum is sliced, on the CPU or by the GPU's core") {
  const NoiseRequest whole{.step = 9, .stddev = 2.5, .scale = 0.125};
  std::vector<double> expected(5000, 0.7);
  add_noise(expected, kKey, whole);
  for (const std::int64_t size : {1, 3, 8, 77, 1023, 1025, 4999}) {
    std::vector<double> on_cpu(5000, 0.7);
    std::vector<double> by_core(5000, 0.7);
    for (NoiseRequest part = whole; part.offset < 5000; part.offset += size) {
      const std::int64_t count = std::min(size, 5000 - part.offset);
      add_noise(std::span(on_cpu).subspan(part.offset, count), kKey, part);
      const NoiseJob job = noise_job(kKey, part, count);
      for (std::int64_t task = 0; task < task_count(job); ++task) {
        run_task(by_core.data() + part.offset, job, task);
      }
    }
    CHECK(on_cpu == expected);
    CHECK(by_core == expected);
  }
}

TEST_CASE("a noisy sum keeps no bit of the data below the grid") {
  for (const double stddev : {1e-9, 0.1, 1.0, 3e7}) {
    const double grid = noise_grid(stddev);
    CHECK(std::exp2(std::round(std::log2(grid))) == grid);
    CHECK((grid <= stddev / 65536 && grid > stddev / 131072));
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
  for (const NoiseRequest& request : std::vector<NoiseRequest>{
           {.stddev = -1}, {.stddev = NAN}, {.stddev = INFINITY}, {.offset = -1}, {.scale = NAN}}) {
    CHECK_THROWS_AS(add_noise(values, kKey, request), std::invalid_argument);
  }
}

}  // namespace shoal::detail
