#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "privacy/audit/one_run.h"
#include "privacy/noise/noise.h"
#include "privacy/random/stream.h"
#include "shoal/privacy/audit.h"
#include "tests/support/statistics.h"

namespace shoal {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

// Scores of a Gaussian mechanism with parameter `mu`.
std::vector<CanaryScore> gaussian_scores(std::size_t count, double mu, std::uint64_t seed) {
  const Key key = Key::insecure_from_seed(seed);
  std::vector<double> noise(count);
  detail::add_noise(noise, key, {.stddev = 1});
  detail::RandomStream coin(key, 1);
  std::vector<CanaryScore> canaries;
  for (const double z : noise) {
    const bool included = coin.below(2) == 1;
    canaries.push_back({included, z + (included ? mu : 0)});
  }
  return canaries;
}

double bound(const std::vector<CanaryScore>& canaries, double confidence = 0.95) {
  return audit_scores(canaries, {.delta = 1e-5, .confidence = confidence}).epsilon_lower_bound;
}

}  // namespace

TEST_CASE("the one-run p-value equals the theorem's, summed term by term") {
  for (const int correct : {1, 60, 100, 150, 199, 200}) {
    for (const double epsilon : {0.0, 0.5, 2.0, 6.0}) {
      const auto law = testing::binomial_weights(200, 1 / (1 + std::exp(-epsilon)));
      double steepest = 0;
      double mass = 0;
      for (int i = 1; i <= correct; ++i) {
        mass += law[correct - i];
        steepest = std::max(steepest, mass / i);
      }
      const double expected = std::reduce(law.begin() + correct, law.end()) + 0.2 * steepest;
      CHECK_THAT(detail::one_run_p_value({1000, 200, correct}, epsilon, 1e-4),
                 WithinAbs(std::min(expected, 1.0), 1e-10));
    }
  }
  // With every guess right and no delta, the p-value is (1 + e^-epsilon)^-guesses.
  CHECK_THAT(detail::one_run_lower_bound({100, 100, 100}, 0, 0.05),
             WithinAbs(-std::log(std::pow(0.05, -0.01) - 1), 1e-5));
}

TEST_CASE("5000 in and 5000 out scores from one distribution give a bound of 0") {
  std::vector<CanaryScore> canaries = gaussian_scores(10'000, 0, 1);
  for (std::size_t i = 0; i < canaries.size(); ++i) {
    canaries[i].included = i < 5000;
  }
  CHECK(bound(canaries) == 0);
  // Nor may the file's order break ties.
  for (CanaryScore& canary : canaries) {
    canary.score = 1;
  }
  CHECK(bound(canaries) == 0);
}

TEST_CASE("the bound is wrong no more often than the confidence allows") {
  // Randomised response has exactly this epsilon, and its scores are all ties.
  for (const double epsilon : {0.0, 1.0}) {
    int wrong = 0;
    double mean = 0;
    for (int seed = 0; seed < 200; ++seed) {
      detail::RandomStream random(Key::insecure_from_seed(seed), 0);
      std::vector<CanaryScore> canaries(1000);
      for (CanaryScore& canary : canaries) {
        canary.included = random.below(2) == 1;
        canary.score = canary.included == (random.unit() < 1 / (1 + std::exp(-epsilon))) ? 1 : 0;
      }
      const double found = audit_scores(canaries, {.confidence = 0.9}).epsilon_lower_bound;
      wrong += found > epsilon ? 1 : 0;
      mean += found / 200;
    }
    CHECK(wrong <= 20);
    CHECK(mean >= 0.7 * epsilon);
  }
}

TEST_CASE("the bound grows with the leak, and ignores the order and direction of the scores") {
  std::vector<CanaryScore> canaries = gaussian_scores(10'000, 1, 2);
  const double found = bound(canaries);
  CHECK((found > 1 && found < 4.377));  // The mechanism's own epsilon at this delta.
  CHECK(bound(canaries, 0.999) < found);
  CHECK(bound(gaussian_scores(10'000, 20, 2)) > 4.5);
  std::ranges::reverse(canaries);
  CHECK(bound(canaries) == found);
  for (CanaryScore& canary : canaries) {
    canary.score = -canary.score;
  }
  CHECK(bound(canaries) > 1);
}

TEST_CASE("a claim below the bound is a finding") {
  const std::vector<CanaryScore> canaries = gaussian_scores(2000, 3, 3);
  const ScoreAudit refuted = audit_scores(canaries, {.delta = 1e-5, .claimed_epsilon = 1});
  const auto json = nlohmann::json::parse(refuted.to_json());
  CHECK(json["findings"][0]["kind"] == "claimed_epsilon");
  CHECK(json["epsilon_lower_bound"] == refuted.epsilon_lower_bound);
  CHECK_THAT(refuted.to_text(), ContainsSubstring("never prove"));
  CHECK(audit_scores(canaries, {.delta = 1e-5, .claimed_epsilon = 17}).findings.empty());
}

TEST_CASE("a biased coin, a score that is no number and bad options are refused") {
  std::vector<CanaryScore> canaries = gaussian_scores(1000, 0, 4);
  for (const ScoreAuditOptions& options : std::vector<ScoreAuditOptions>{
           {.delta = 1}, {.delta = NAN}, {.confidence = 95}, {.claimed_epsilon = NAN}}) {
    CHECK_THROWS_AS(audit_scores(canaries, options), std::invalid_argument);
  }
  for (int i = 0; i < 500; ++i) {
    canaries[i].included = true;
  }
  CHECK_THROWS_WITH(bound(canaries), ContainsSubstring("fair coin"));
  CHECK_THROWS_WITH(bound({}), ContainsSubstring("0 of 0"));
  CHECK_THROWS_WITH(bound({{true, 1}, {false, NAN}}), ContainsSubstring("canary 1"));
}

}  // namespace shoal
