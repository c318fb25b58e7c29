// The error bounds of docs/randomness.md, against more precise arithmetic. Each figure is the
// largest error that was seen, as a share of its bound.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <iostream>
#include <numbers>

#include "privacy/noise/filter.h"
#include "privacy/noise/interval.h"
#include "privacy/noise/rounding_core.h"
#include "tests/noise/reference.h"

namespace shoal::detail {
namespace bound_tests {

using testing::Fifty;

// Both functions are monotone, so the ends of the interval that a word leaves open are the worst.
template <typename Real, typename Number>
double share_of_radius_bound(WordOf<Real> word) {
  using std::abs, std::log, std::sqrt;
  const Radius<Real> found = radius_of<Real>(word);
  const Number bound =
      Number(found.slack) + Number(found.value) * kRadiusRoundings * Precision<Real>::kRoundoff;
  if (std::isinf(found.slack)) {
    return 0;
  }
  const Number unit = std::ldexp(2.0, -8 * static_cast<int>(sizeof(word)));
  const auto error_at = [&](WordOf<Real> leading) {
    return abs(sqrt(-2 * log(leading * unit)) - found.value);
  };
  const auto share =
      static_cast<double>(std::max(error_at(word >> 1), error_at((word >> 1) + 1)) / bound);
  return std::isnan(share) ? INFINITY : share;
}

// Of the word's four mirror images.
template <typename Real, typename Number>
double share_of_direction_bound(WordOf<Real> word) {
  using std::abs, std::cos, std::sin;
  const Number unit = std::ldexp(4.0, -8 * static_cast<int>(sizeof(word)));
  Number worst = 0;
  for (const WordOf<Real> leading : {word >> 2, (word >> 2) + 1}) {
    const Number angle = (leading * unit - 0.5) * boost::math::constants::half_pi<Number>();
    const Number x = cos(angle);
    const Number y = sin(angle);
    const std::array<std::array<Number, 2>, 4> images{{{x, y}, {-x, y}, {y, x}, {y, -x}}};
    for (unsigned mirrors = 0; mirrors < 4; ++mirrors) {
      const Point<Real> found = direction_of<Real>(word >> 2 << 2 | mirrors);
      if (std::isnan(found.x + found.y)) {
        return INFINITY;
      }
      worst =
          std::max({worst, abs(found.x - images[mirrors][0]), abs(found.y - images[mirrors][1])});
    }
  }
  return static_cast<double>(worst) / (kDirectionRoundings * Precision<Real>::kRoundoff);
}

// A bound that no error comes near could hide a reference that repeats the product's mistakes.
void check_is_tight_and_kept(double share) {
  CHECK(share < 0.99);
  CHECK(share > 0.2);
}

std::pair<double, double> shares_in_float(std::uint64_t stride) {
  double radius = 0;
  double direction = 0;
  for (std::uint64_t word = 0; word <= UINT32_MAX; word += 2 * stride) {
    radius = std::max(radius, share_of_radius_bound<float, double>(word));
  }
  for (std::uint64_t word = 0; word <= UINT32_MAX; word += 4 * stride) {
    direction = std::max(direction, share_of_direction_bound<float, double>(word));
  }
  return {radius, direction};
}

TEST_CASE("the radius and the direction keep their bounds on every input in float",
          "[.exhaustive]") {
  const auto [radius, direction] = shares_in_float(1);
  std::cout << "The largest error, as a share of its bound: radius " << radius << ", direction "
            << direction << '\n';
  check_is_tight_and_kept(radius);
  check_is_tight_and_kept(direction);
}

TEST_CASE("the radius and the direction keep their bounds on a sample in float") {
  const auto [radius, direction] = shares_in_float(4099);
  check_is_tight_and_kept(radius);
  check_is_tight_and_kept(direction);
}

TEST_CASE("the radius and the direction keep their bounds in double, at the ends too") {
  RandomStream random(Key::insecure_from_seed(1), 0);
  double radius = 0;
  double direction = 0;
  for (int i = 0; i < 300; ++i) {
    const std::uint64_t near_end = random.word() >> (i % 64);
    for (const std::uint64_t word : {random.word(), near_end, ~near_end}) {
      radius = std::max(radius, share_of_radius_bound<double, Fifty>(word));
      direction = std::max(direction, share_of_direction_bound<double, Fifty>(word));
    }
  }
  check_is_tight_and_kept(radius);
  check_is_tight_and_kept(direction);
}

TEST_CASE("a filter's sum keeps its bound, which still decides nearly every value") {
  const Filter filter(GENERATE(1, 2, 16, 1024), 0.7);
  const auto terms = static_cast<int>(filter.weights().size());
  RandomStream random(Key::insecure_from_seed(2), terms);
  const int count = 100'000 / terms;
  double worst = 0;
  double undecided = 0;
  for (int i = 0; i < count; ++i) {
    NoisePair<float> found;
    long double expected = 0;
    for (int lag = terms - 1; lag >= 0; --lag) {
      std::array<std::uint32_t, 4> bits{};
      std::ranges::generate(bits, [&] { return static_cast<std::uint32_t>(random.word()); });
      const double weight = 127.3 * filter.weights()[lag];
      found = with_term(found, static_cast<float>(weight), lag, radius_of<float>(bits[0]),
                        direction_of<float>(bits[1]));
      expected += weight * testing::true_normals<long double>(bits)[0];
    }
    worst = std::max(worst, static_cast<double>(std::abs(found.x - expected) / found.error));
    undecided += 2.0 * found.error / count;
  }
  CHECK(worst < 1);
  CHECK(undecided < (terms == 1 ? 4e-4 : 2e-3));
}

TEST_CASE("an interval holds the true result, and little else") {
  constexpr int kBits = 120;
  const auto check = [&](const Interval& found, const Fifty& expected) {
    CHECK(Fifty(found.low) <= ldexp(expected, kBits));
    CHECK(Fifty(found.high) >= ldexp(expected, kBits));
    CHECK(found.high - found.low < 1000);
  };
  for (const int numerator : {-35, -20, -1, 0, 3, 35}) {
    const Interval x = Interval::ratio(numerator, 70, kBits);
    const Fifty value = Fifty(numerator) / 70;
    check(x * Interval::of(-0.3, 2, kBits) / 7, value * -0.3 * 4 / 7);
    check(square_root(x + Interval::of(1, 0, kBits)), sqrt(value + 1));
    check(arctangent(x), atan(value));
    check(hyperbolic_arctangent(x), log((1 + value) / (1 - value)) / 2);
    check(cosine(x * 2), cos(2 * value));
    check(sine(x * 2), sin(2 * value));
  }
}

}  // namespace bound_tests
}  // namespace shoal::detail
