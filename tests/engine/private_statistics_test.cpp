#include "shoal/private_statistics.h"

#include <catch2/catch_approx.hpp>

#include "tests/engine/resumable.h"

namespace shoal::testing {

TEST_CASE("without noise, private moments are those of the clamped data, on any ranks") {
  torch::manual_seed(0);
  const at::Tensor images = torch::randn({37, 2, 3, 3}, torch::kDouble) * 2 + 1;
  const at::Tensor clamped =
      torch::stack({images.select(1, 0).clamp(-1, 3), images.select(1, 1).clamp(0, 9)}).flatten(1);
  for (const int size : {1, 3}) {
    for (const Json& result : run_ranks(size, [&](int rank) {
           const CapturedWarnings warnings;
           const Shard shard(37, {.strategy = ShardStrategy::shuffled});
           PrivateMomentsOptions options{.lower = {-1, 0},
                                         .upper = {3, 9},
                                         .delta = 1e-5,
                                         .noise_multiplier = 0,
                                         .physical_batch_size = 5,
                                         .shard = shard};
           const at::Tensor own = images.index({torch::tensor(shard.indices())});
           const PrivateMoments moments = private_moments(own, options);
           options.upper[0] += rank;
           return Json{values_of(moments.mean), values_of(moments.stddev),
                       error_of([&] { private_moments(own, options); })};
         })) {
      CHECK(largest_gap(result[0], Json(values_of(clamped.mean(1)))) < 1e-12);
      CHECK(largest_gap(result[1], Json(values_of(clamped.std(1, false)))) < 1e-12);
      CHECK(mentions(result[2], {size == 1 ? "" : "upper"}));
    }
  }
}

TEST_CASE("private moments carry the noise that their epsilon pays for") {
  const CapturedWarnings warnings;
  constexpr std::int64_t kFeatures = 2000;
  const PrivateMoments moments = private_moments(
      torch::full({1000, kFeatures}, 5),
      {.lower = {0}, .upper = {10}, .delta = 1e-5, .epsilon = 4, .key = seeded_key()});
  CHECK(moments.report.epsilon <= 4);
  CHECK(moments.report.epsilon > 3.99);
  // A record at the bounds moves 2 * kFeatures sums by 1, in units of half the range.
  const double expected = 5 * moments.report.noise_multiplier * std::sqrt(2.0 * kFeatures) / 1000;
  CHECK(moments.mean.std().item<double>() == Catch::Approx(expected).epsilon(0.05));
  CHECK(moments.stddev.min().item<double>() > 0);
}

TEST_CASE("one wild record moves private moments no more than one at the bounds") {
  const CapturedWarnings warnings;
  const PrivateMomentsOptions options{
      .lower = {0}, .upper = {1}, .delta = 1e-5, .noise_multiplier = 0};
  const auto mean_with = [&](float value) {
    return private_moments(torch::tensor({0.0F, 0.0F, 0.0F, value}), options).mean.item<double>();
  };
  CHECK(mean_with(1e30F) == Catch::Approx(0.25));
  CHECK(mean_with(INFINITY) == Catch::Approx(0.25));
  CHECK(mean_with(NAN) == Catch::Approx(0.125));
  for (const std::vector<double>& upper : {std::vector<double>{}, {0}, {NAN}, {INFINITY}, {1, 1}}) {
    PrivateMomentsOptions bad = options;
    bad.upper = upper;
    CHECK_THROWS_AS(private_moments(torch::ones({4, 3}), bad), std::invalid_argument);
  }
}

TEST_CASE("private moments and training share a ledger, and a total") {
  const ScratchDirectory scratch;
  Resumable run(scratch, plan_with_noise(Poisson{100, 100}, 3, 4));
  private_moments(
      run.x,
      {.lower = {-3}, .upper = {3}, .delta = 1e-5, .noise_multiplier = 4, .ledger = run.ledger});
  run.take(3);
  CHECK(*run.engine.report().total_epsilon ==
        Catch::Approx(plan_with_noise(Poisson{100, 100}, 4, 4).epsilon()).epsilon(1e-3));
}

}  // namespace shoal::testing
