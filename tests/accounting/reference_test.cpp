#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <numbers>

#include "privacy/accounting/composition.h"
#include "shoal/privacy/errors.h"
#include "tests/accounting/settings.h"

// Against closed forms and plain numerical integration.
namespace shoal {
namespace {

using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;

double cdf(double z) {
  return std::erfc(-z / std::numbers::sqrt2) / 2;
}

double normal_delta(double mu, double epsilon) {
  return cdf(mu / 2 - epsilon / mu) - std::exp(epsilon) * cdf(-mu / 2 - epsilon / mu);
}

// The mean of `function` of a standard normal value.
template <typename Function>
double normal_mean(const Function& function, double step) {
  double sum = 0;
  for (int i = 0; i * step < 28; ++i) {
    const double z = i * step - 14;
    sum += function(z) * std::exp(-z * z / 2);
  }
  return sum * step / std::sqrt(2 * std::numbers::pi);
}

double ratio_at(double z, double sigma) {
  return std::exp((z - 0.5 / sigma) / sigma);
}

// E[max(0, rest + weight * ratio - e^epsilon)] over one Gaussian step's likelihood ratio.
double delta_of_last_step(double rest, double weight, double sigma, double epsilon) {
  const double needed = (std::exp(epsilon) - rest) / weight;
  return weight * (needed <= 0 ? 1 - needed : normal_delta(1 / sigma, std::log(needed)));
}

// An epsilon is right if the true delta there is at most the target, and above it just below.
template <typename TrueDelta>
void check_tight(double epsilon, double delta, const TrueDelta& true_delta) {
  CHECK(true_delta(epsilon) <= delta);
  CHECK(true_delta(epsilon * 0.999) > delta);
}

TEST_CASE("one Poisson step has its closed form, at any rate and delta") {
  const auto records = GENERATE(std::int64_t{2}, 1000, 1'000'000'000, kMaxDatasetSize);
  const double sigma = GENERATE(0.2, 1.0, 300.0);
  const double rate = 1 / static_cast<double>(records);
  const double delta = rate * GENERATE(1e-4, 1e-40);
  CAPTURE(records, sigma, delta);
  const PrivacyCurve curve({{Poisson{records, 1}, {{sigma, 1}}}}, Adjacency::add_remove);
  check_tight(curve.epsilon(delta), delta, [&](double epsilon) {
    return rate * normal_delta(1 / sigma, std::log1p(std::expm1(epsilon) / rate));
  });
}

TEST_CASE("a Poisson step and a Gaussian release compose as their integral says") {
  const PrivacyCurve curve({{Poisson{10, 1}, {{0.6, 1}}}, {Shuffle{10, 5}, {{4, 8}}}},
                           Adjacency::zero_out);
  check_tight(curve.epsilon(1e-6), 1e-6, [](double epsilon) {
    return normal_mean(
        [&](double z) {
          const double ratio = 0.9 + 0.1 * ratio_at(z, 0.6);
          return ratio * normal_delta(0.5, epsilon - std::log(ratio));
        },
        0.01);
  });
}

TEST_CASE("a schedule of two Poisson steps composes as its integral says") {
  const PrivacyCurve curve({{Poisson{5, 1}, {{0.8, 1}, {1.3, 1}}}}, Adjacency::add_remove);
  check_tight(curve.epsilon(1e-7), 1e-7, [](double epsilon) {
    return normal_mean(
        [&](double z) {
          const double first = 0.8 + 0.2 * ratio_at(z, 0.8);
          return delta_of_last_step(0.8 * first, 0.2 * first, 1.3, epsilon);
        },
        0.001);
  });
}

TEST_CASE("two steps of balls in bins match their integral") {
  const auto bins = GENERATE(std::int64_t{2}, 7);
  const auto share = 1 / static_cast<double>(bins);
  const PrivacyCurve curve({{BallsInBins{bins, 1}, {{0.9, 2}}}}, Adjacency::add_remove);
  check_tight(curve.epsilon(1e-6), 1e-6, [&](double epsilon) {
    return normal_mean(
        [&](double z) {
          return delta_of_last_step(1 - 2 * share + share * ratio_at(z, 0.9), share, 0.9, epsilon);
        },
        0.001);
  });
}

TEST_CASE("both ways to compose give the Gaussian's closed form") {
  using namespace accounting;
  const auto steps = GENERATE(std::int64_t{3}, 1000, 999'999'999'999);
  const double delta = GENERATE(1e-5, 1e-60);
  CAPTURE(steps, delta);
  const double sigma = std::sqrt(static_cast<double>(steps)) / 10;
  const std::vector<Term> terms{{shifted_loss(1, sigma, 1, Direction::with_record), steps}};
  const double epsilon = compose(terms, {delta}, 0).epsilon(delta);
  for (const double found :
       {epsilon, compose_by_squaring(terms, {delta}, epsilon).epsilon(delta)}) {
    CHECK(normal_delta(10, found) <= delta);
    CHECK(normal_delta(10, found * 0.995) > delta);
  }
}

TEST_CASE("a long schedule is merged towards less noise, and only a little") {
  // At this rate, sampling gains nothing, and the closed form needs no merging.
  PrivacyEvent event{FixedSize{kMaxDatasetSize, kMaxDatasetSize - 1}};
  double mu_squared = 0;
  for (int step = 0; step < 1000; ++step) {
    event.stages.push_back({45 - step * 0.01, 1});
    mu_squared += std::pow(2 / event.stages.back().noise_multiplier, 2);
  }
  const double epsilon = PrivacyCurve({event}, Adjacency::add_remove).epsilon(1e-5);
  check_tight(epsilon, 1e-5, [&](double at) { return normal_delta(std::sqrt(mu_squared), at); });
}

TEST_CASE("an epoch is charged its least noise, and in full once it starts") {
  const PrivacyCurve curve({{Shuffle{100, 10}, {{5, 9}, {1, 2}, {3, 10}}}}, Adjacency::zero_out);
  check_tight(curve.epsilon(1e-5), 1e-5,
              [](double at) { return normal_delta(std::sqrt(1 + 1 + 1. / 9), at); });
}

TEST_CASE("a full batch is the Gaussian mechanism, unless a cap cuts it") {
  const auto epsilon_of = [](const Sampling& sampling, Adjacency adjacency) {
    return PrivacyCurve({{sampling, {{2, 10}}}}, adjacency).epsilon(1e-5);
  };
  const double full = epsilon_of(Poisson{10, 10}, Adjacency::add_remove);
  check_tight(full, 1e-5, [](double at) { return normal_delta(std::sqrt(10) / 2, at); });
  CHECK(epsilon_of(TruncatedPoisson{10, 10, 11}, Adjacency::add_remove) == full);
  CHECK_THAT(epsilon_of(TruncatedPoisson{10, 10, 6}, Adjacency::add_remove),
             WithinRel(epsilon_of(FixedSize{10, 6}, Adjacency::add_remove), 1e-4));
  // One more record would overflow this cap.
  CHECK_THAT(epsilon_of(TruncatedPoisson{10, 10, 10}, Adjacency::add_remove),
             WithinRel(epsilon_of(FixedSize{11, 10}, Adjacency::add_remove), 1e-4));
}

TEST_CASE("RDP matches the binomial sum at its best whole order, or beats it a little") {
  const auto [rate, sigma, steps] = GENERATE(table<double, double, std::int64_t>(
      {{0.01, 1, 1000}, {0.01, 50, 1}, {0.25, 8, 40}, {0.001, 2, 1'000'000}}));
  double whole = HUGE_VAL;
  for (int order = 2; order < 30'000; order += 1 + order / 200) {
    long double moment = 0;
    for (int k = 0; k <= order; ++k) {
      moment += std::exp(std::lgamma(order + 1.0L) - std::lgamma(k + 1.0L) -
                         std::lgamma(order - k + 1.0L) + (order - k) * std::log1p(-rate * 1.0L) +
                         k * std::log(rate * 1.0L) + k * (k - 1.0L) / (2 * sigma * sigma));
    }
    const double epsilon =
        (static_cast<double>(std::log(moment) * steps) - std::log(1e-5 * order)) / (order - 1) +
        std::log1p(-1.0 / order);
    if (epsilon > 1.01 * whole) {
      break;
    }
    whole = std::min(whole, epsilon);
  }
  const PrivacyEvent event{Poisson{1000, std::llround(1000 * rate)}, {{sigma, steps}}};
  const PrivacyCurve curve({event}, Adjacency::add_remove, Accountant::rdp);
  CHECK(curve.epsilon(1e-5) <= whole * (1 + 1e-6));
  CHECK(curve.epsilon(1e-5) >= whole * 0.99);
  CHECK(curve.epsilon(1e-5) > PrivacyCurve({event}, Adjacency::add_remove).epsilon(1e-5));
  CHECK_THAT(curve.delta(curve.epsilon(1e-5)), WithinRel(1e-5, 1e-4));
}

TEST_CASE("the trade-off curve lies just below the Gaussian's") {
  const std::vector<double> cuts{-1, 0, 1, 2, 4};
  std::vector<double> rates(cuts.size());
  std::ranges::transform(cuts, rates.begin(), [](double cut) { return cdf(-cut); });
  const auto misses =
      PrivacyCurve({{Poisson{9, 9}, {{2, 9}}}}, Adjacency::add_remove).tradeoff(rates);
  for (std::size_t i = 0; i < cuts.size(); ++i) {
    CHECK(misses[i] <= cdf(cuts[i] - 1.5));
    CHECK_THAT(misses[i], WithinAbs(cdf(cuts[i] - 1.5), 1e-4));
  }
}

TEST_CASE("one Poisson step's advantage and trade-off have their closed forms") {
  const PrivacyCurve curve({{Poisson{10, 1}, {{1, 1}}}}, Adjacency::add_remove);
  CHECK(curve.delta(0) >= 0.1 * normal_delta(1, 0));
  CHECK_THAT(curve.delta(0), WithinRel(0.1 * normal_delta(1, 0), 1e-3));
  const double miss = 0.9 * cdf(2) + 0.1 * cdf(1);
  CHECK(curve.tradeoff({cdf(-2)})[0] <= miss);
  CHECK_THAT(curve.tradeoff({cdf(-2)})[0], WithinAbs(miss, 1e-4));
}

TEST_CASE("no noise gives nothing, and no steps cost nothing") {
  const auto accountant = GENERATE(Accountant::pld, Accountant::rdp);
  const PrivacyCurve bare({{Poisson{100, 1}, {{1, 5}, {0, 1}}}}, Adjacency::zero_out, accountant);
  CHECK(std::isinf(bare.epsilon(0.5)));
  CHECK(bare.delta(100) == 1);
  CHECK(bare.tradeoff({0.1})[0] == 0);
  const PrivacyCurve idle({{Poisson{100, 1}, {{0, 0}}}}, Adjacency::zero_out, accountant);
  CHECK(idle.epsilon(1e-9) == 0);
  CHECK(idle.delta(0) == 0);
  CHECK(idle.tradeoff({0.25})[0] == 0.75);
}

TEST_CASE("a curve refuses what it cannot bound") {
  const PrivacyEvent shuffled{Shuffle{100, 10}, {{1, 10}}};
  CHECK_THROWS_AS(PrivacyCurve({shuffled}, Adjacency::add_remove), PrivacyError);
  CHECK_THROWS_AS(PrivacyCurve({{FixedSize{9, 9}, {{1, 1}}}}, Adjacency::add_remove), PrivacyError);
  CHECK_THROWS_AS(
      PrivacyCurve({{Poisson{9, 1}, {{1, 1}}}}, Adjacency::replace_one, Accountant::rdp),
      std::invalid_argument);
  const PrivacyCurve curve({shuffled}, Adjacency::zero_out);
  const double bad = GENERATE(-1.0, NAN, HUGE_VAL);
  CHECK_THROWS_AS(curve.epsilon(bad), std::invalid_argument);
  CHECK_THROWS_AS(curve.delta(bad), std::invalid_argument);
  CHECK_THROWS_AS(curve.tradeoff({bad}), std::invalid_argument);
}

}  // namespace
}  // namespace shoal
