// The release against the rounding of the ideal mechanism, on ordinary values and on every rare
// path.

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <functional>
#include <iostream>
#include <limits>
#include <numeric>

#include "privacy/noise/filter.h"
#include "privacy/noise/further_bits.h"
#include "tests/kernels/vector_targets.h"
#include "tests/noise/reference.h"

namespace shoal::detail {
namespace exact_tests {

using testing::Fifty;
using Long = testing::Wide<220>;

const Key kKey = Key::insecure_from_seed(11);
const Filter kFilter(16, 0.61);

template <typename Real>
std::vector<Real> ordinary_values(std::size_t count) {
  std::vector<Real> values(count);
  RandomStream random(kKey, 1000);
  std::ranges::generate(values, [&] { return static_cast<Real>(40 * random.unit() - 20); });
  return values;
}

// As the GPU does it. Also gives the number of values that it left to the host.
template <typename Real>
std::pair<std::vector<Real>, int> by_tasks(std::vector<Real> values, const NoiseRequest& request) {
  const NoiseJob job = noise_job(kKey, request, std::ssize(values));
  int left = 0;
  for (std::int64_t task = 0; task < task_count(job); ++task) {
    run_task(values.data(), job, task, [&](std::int64_t index) {
      NoiseRequest one = request;
      one.offset += index;
      add_noise(std::span(values).subspan(index, 1), kKey, one);
      ++left;
    });
  }
  return {values, left};
}

// The most that differ on any vector target, or by the GPU's code.
template <typename Real>
std::int64_t differences(const std::vector<Real>& values, const NoiseRequest& request,
                         const std::vector<Real>& expected) {
  const auto count = [&](const std::vector<Real>& found) {
    return std::transform_reduce(found.begin(), found.end(), expected.begin(), std::int64_t{0},
                                 std::plus(), std::not_equal_to());
  };
  std::int64_t most = count(by_tasks(values, request).first);
  for (const std::int64_t target : testing::vector_targets()) {
    const testing::ForcedTarget forced(target);
    std::vector<Real> found = values;
    add_noise(found, kKey, request);
    most = std::max(most, count(found));
  }
  return most;
}

template <typename Real>
std::vector<Real> in_fifty_digits(const std::vector<Real>& values, const NoiseRequest& request) {
  std::vector<Real> expected(values.size());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    expected[i] = testing::true_value(values[i], kKey, request, i);
  }
  return expected;
}

// Settles a value of 0 on a grid of 1, with noise of deviation 100 from made-up bits.
struct Settled {
  explicit Settled(const testing::PairBits& bits) {
    const NoiseScales scales{.stddev_in_grid_units = 100, .weights = kNoFilter.data(), .terms = 1};
    const auto words = [&](int /*lag*/, int index) {
      words_read = std::max(words_read, index + 1);
      return PairWords{bits.at(2 * std::size_t(index)), bits.at(2 * std::size_t(index) + 1)};
    };
    value = settled(0.0, /*takes_y=*/false, words, scales);
  }

  double value;
  int words_read = 0;
};

TEMPLATE_TEST_CASE("every vector target and the GPU's code give the ideal mechanism's rounding", "",
                   float, double) {
  NoiseRequest request{.step = 20, .offset = (1LL << 36) + 700, .stddev = 0.49, .scale = 1.0 / 3};
  std::vector<TestType> values = ordinary_values<TestType>(200'000);
  CHECK(differences(values, request, testing::true_values(values, kKey, request)) == 0);

  request.weights = kFilter.weights();
  values.resize(20'000);
  const std::vector<TestType> expected = testing::true_values(values, kKey, request);
  CHECK(differences(values, request, expected) == 0);
  // The comparison sees a deviation that is off by a hundred-thousandth.
  request.stddev *= 1.00001;
  CHECK(differences(values, request, expected) > 0);
}

TEST_CASE("a hundred million values are the ideal mechanism's rounding", "[.exhaustive]") {
  constexpr int kPart = 1'000'000;
  const std::vector<float> floats = ordinary_values<float>(kPart);
  const std::vector<double> doubles = ordinary_values<double>(kPart);
  std::int64_t different = 0;
  for (std::uint64_t part = 0; part < 100; ++part) {
    const NoiseRequest request{
        .step = 16 * part + 15,
        .stddev = 0.1 + 0.037 * static_cast<double>(part),
        .scale = 1.0 / 600,
        .weights = std::span(kFilter.weights()).first(part % 25 == 0 ? 16 : 1)};
    different += part % 4 == 1
                     ? differences(doubles, request, testing::true_values(doubles, kKey, request))
                     : differences(floats, request, testing::true_values(floats, kKey, request));
  }
  std::cout << "Values that differ from the reference: " << different << " of 10^8\n";
  CHECK(different == 0);
}

TEMPLATE_TEST_CASE("neighbouring values at a rounding boundary each fall on their own side", "",
                   float, double) {
  const NoiseRequest request{.step = 3,
                             .offset = 500,
                             .stddev = 1.7,
                             .weights = std::span(kFilter.weights()).first(GENERATE(1, 3))};
  const double grid = noise_grid(request.stddev);
  constexpr int kCount = 24;
  std::vector<TestType> below(kCount);
  std::vector<TestType> above(kCount);
  std::vector<TestType> lower_point(kCount);
  std::vector<TestType> upper_point(kCount);
  for (int i = 0; i < kCount; ++i) {
    const Fifty noise = testing::true_noise(kKey, request, i);
    const Fifty point = floor(noise / grid) * grid;
    const Fifty boundary = point + grid / 2 - noise;
    const auto nearest = static_cast<TestType>(boundary);
    below[i] = nearest < boundary ? nearest : std::nextafter(nearest, TestType{-1});
    above[i] = std::nextafter(below[i], TestType{1});
    lower_point[i] = static_cast<TestType>(point);
    upper_point[i] = static_cast<TestType>(point + grid);
  }
  CHECK(differences(below, request, lower_point) == 0);
  CHECK(differences(above, request, upper_point) == 0);
  // Double precision can tell floats apart, but not doubles.
  CHECK(by_tasks(below, request).second == (std::is_same_v<TestType, double> ? kCount : 0));
}

TEST_CASE("a draw is refined for as long as it stays near a boundary") {
  const int agreeing = GENERATE(2, 5, 10, 18);
  testing::PairBits bits = testing::bits_of_pair(kKey, 0, agreeing, 4);
  bits[1] &= ~3U;
  // The bits of the U that would put the noise at exactly 123.5.
  const Long radius = Long(1235) / 1000 / testing::true_direction<Long>(bits)[0];
  Long places = ldexp(exp(-radius * radius / 2), -1);
  for (std::size_t word = 0; word < static_cast<std::size_t>(agreeing); ++word) {
    places = ldexp(places, 32);
    const auto digits = static_cast<std::uint32_t>(floor(places));
    places -= digits;
    bits[2 * word] = word == 0 ? digits << 1 : digits;
  }
  // A smaller U is a larger radius.
  for (const auto& [next, expected] : {std::pair{0U, 124}, {UINT32_MAX, 123}}) {
    bits[2 * std::size_t(agreeing)] = next;
    const Settled found(bits);
    CHECK(found.value == expected);
    CHECK(found.words_read > agreeing);
  }
}

TEST_CASE("the tail has no end") {
  for (const auto& [zero_words, deviations] : {std::pair{4, 12}, {9, 19}, {40, 41}}) {
    testing::PairBits bits = testing::bits_of_pair(kKey, 0, zero_words, 8);
    bits[1] = 0x80000000;
    for (int word = 0; word < zero_words; ++word) {
      bits[2 * std::size_t(word)] = 0;
    }
    const double found = Settled(bits).value;
    CHECK(found > 100 * deviations);
    CHECK(found == static_cast<double>(round(100 * testing::true_normals<Fifty>(bits)[0])));
  }
}

TEST_CASE("a draw whose leading bits are all zero goes on into the further ones") {
  // The first such place in this key's stream.
  constexpr std::int64_t kPlace = 3'032'263'105;
  REQUIRE(testing::bits_of_pair(kKey, 0, kPlace)[0] >> 1 == 0);
  const NoiseRequest request{.offset = kPlace, .stddev = 1};
  const std::vector<float> values(513);
  const std::vector<float> expected = testing::true_values(values, kKey, request);
  CHECK(std::hypot(expected.front(), expected.back()) > 6.5);
  CHECK(differences(values, request, expected) == 0);
}

TEST_CASE("each level of further bits lies where the documentation says") {
  const NoiseJob job = noise_job(kKey, {.step = 7, .stddev = 1}, 0);
  const EndlessWords words = words_of_pair(kKey, job, pair_of(5000));
  testing::PairBits found;
  for (int index = 0; index < 25; ++index) {
    found.insert(found.end(), {words(2, index).radius, words(2, index).angle});
  }
  CHECK(found == testing::bits_of_pair(kKey, 5, 5000, 3));
}

TEMPLATE_TEST_CASE("sums far larger or smaller than the noise are rounded exactly", "", float,
                   double) {
  using Limits = std::numeric_limits<TestType>;
  const NoiseRequest request{.stddev = GENERATE(1.3, 1e-28, 1e-40, 1e-200, 3e31, 1e36),
                             .scale = 0.5};
  const double grid = noise_grid(request.stddev);
  std::vector<TestType> values{Limits::denorm_min(), Limits::min(), 1, Limits::max() / 2};
  for (const double points : {0.5, 1e6 + 0.25, 0x1p23 - 0.5, 0x1p23, 0x1p24, 0x1p24 + 2, 0x1p25,
                              0x1p52 - 0.5, 0x1p53, 0x1p54}) {
    values.push_back(static_cast<TestType>(std::min<double>(points * grid, Limits::max() / 2)));
  }
  for (const TestType value : std::vector(values)) {
    values.push_back(-value);
  }
  CAPTURE(request.stddev);
  CHECK(differences(values, request, in_fifty_digits(values, request)) == 0);
}

}  // namespace exact_tests
}  // namespace shoal::detail
