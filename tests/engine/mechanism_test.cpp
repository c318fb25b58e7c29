#include "shoal/mechanism.h"

#include <catch2/catch_approx.hpp>

#include "shoal/batch_memory_manager.h"
#include "shoal/privacy/sampler.h"
#include "tests/engine/regression.h"

namespace shoal::testing {

TEST_CASE("a mechanism clips each row, and counts a row that is not finite as zero") {
  const CapturedWarnings warnings;
  const std::vector<double> values{0.3, 0.4, 30, -40, 3e300, 4e300, 0, 0, NAN, 1, 1, INFINITY};
  const at::Tensor rows = torch::tensor(values, torch::kDouble).view({6, 2});
  Mechanism mechanism(
      plan_with_noise(Poisson{6, 6}, 1, 0),
      {.size = 2, .clip_norm = 1, .physical_batch_size = 4, .dtype = torch::kDouble});
  const auto mean =
      values_of(mechanism.step([&](const at::Tensor& at) { return rows.index({at}); }));
  CHECK(mean[0] == Catch::Approx((0.3 + 0.6 + 0.6) / 6).epsilon(1e-14));
  CHECK(mean[1] == Catch::Approx((0.4 - 0.8 + 0.8) / 6).epsilon(1e-14));
  CHECK(mechanism.done());
  CHECK(std::isinf(mechanism.report().epsilon));
}

TEST_CASE("a mechanism refuses anything but one row for each record, and retries the draw") {
  const Plan plan = plan_with_noise(FixedSize{50, 5}, 2, 1);
  CHECK_THROWS_AS(Mechanism(plan, {.size = 0, .clip_norm = 1}), std::invalid_argument);
  CHECK_THROWS_AS(Mechanism(plan, {.size = 3, .clip_norm = NAN}), std::invalid_argument);
  CHECK_THROWS_AS(Mechanism(plan, {.size = 3, .clip_norm = 1, .dtype = torch::kHalf}),
                  std::invalid_argument);

  Mechanism mechanism(plan, {.size = 3, .clip_norm = 1});
  std::vector<at::Tensor> draws;
  const auto step_with = [&](const at::Tensor& rows) {
    return mechanism.step([&](const at::Tensor& indices) {
      draws.push_back(indices);
      return rows;
    });
  };
  CHECK_THROWS_AS(step_with(torch::ones(3)), PrivacyError);
  CHECK_THROWS_AS(step_with(torch::ones({6, 3})), PrivacyError);
  CHECK_THROWS_AS(step_with(torch::ones({5, 2})), std::invalid_argument);
  const at::Tensor first = step_with(torch::ones({5, 3}));
  const at::Tensor copy = first.clone();
  step_with(torch::ones({5, 3}));
  CHECK(draws[0].equal(draws[3]));
  CHECK_FALSE(draws[3].equal(draws[4]));
  CHECK(first.equal(copy));
}

TEST_CASE("noise has the deviation sigma C / B, and is the same on 1, 2, 3 and 4 ranks") {
  std::vector<Json> releases;
  for (const int size : {1, 2, 3, 4}) {
    std::ranges::copy(run_ranks(size,
                                [](int) {
                                  const CapturedWarnings warnings;
                                  Mechanism mechanism(
                                      plan_with_noise(Poisson{40, 8}, 1, 1),
                                      {.size = 10007, .clip_norm = 2, .key = seeded_key()});
                                  return values_of(mechanism.step([](const at::Tensor& indices) {
                                    return torch::zeros({indices.numel(), 10007});
                                  }));
                                }),
                      std::back_inserter(releases));
  }
  CHECK(std::ranges::count(releases, releases[0]) == 10);
  const at::Tensor noise = torch::tensor(releases[0].get<std::vector<double>>());
  CHECK(noise.std().item<double>() == Catch::Approx(2.0 / 8).epsilon(0.03));
}

TEST_CASE("a batch memory manager alone cuts what a sampler draws, and refuses anything else") {
  const Key key;
  const BatchMemoryManager manager(Shuffle{20, 10}, {.physical_batch_size = 4, .key = key});
  Sampler sampler(Shuffle{20, 10}, {.key = key});
  const at::Tensor batch = torch::tensor(*sampler.begin());
  CHECK(torch::cat(manager.physical_batches(0)).equal(batch));
  const auto pieces = manager.split(0, batch.flip(0).to(torch::kInt));
  CHECK(pieces.size() == 3);
  CHECK(torch::cat(pieces).equal(batch.flip(0)));

  const auto error_for = [&](const at::Tensor& indices) {
    return error_of([&] { manager.split(0, indices); });
  };
  CHECK(mentions(error_for(batch.slice(0, 3)), {"3 too few (7 examples instead of 10)"}));
  CHECK(mentions(error_for(batch.slice(0, 5).repeat(2)), {"PrivacyError", "rank 0: 5 repeated"}));
  CHECK(mentions(error_for(torch::cat(manager.physical_batches(1))), {"rank 0: 10 foreign"}));
  CHECK(mentions(error_for(batch.to(torch::kFloat)), {"invalid_argument"}));
  CHECK_THROWS_AS(BatchMemoryManager(Poisson{10, 16}), std::invalid_argument);
}

TEST_CASE("an unsplit batch is refused on every rank, with whole counts only for fixed sizes") {
  const auto results = run_ranks(3, [](int rank) {
    const auto errors_for = [&](const Sampling& sampling) {
      const BatchMemoryManager manager(sampling);
      const at::Tensor share = torch::cat(manager.physical_batches(0));
      const at::Tensor whole = torch::cat(World::from_launcher().all_gather(share));
      const at::Tensor uneven = rank == 1 ? share.slice(0, 2) : share;
      return Json{{"own", error_of([&] { manager.split(0, share); })},
                  {"unsplit", error_of([&] { manager.split(0, whole); })},
                  {"short", error_of([&] { manager.split(0, uneven); })},
                  {"step", error_of([&] { manager.split(rank / 2, share); })}};
    };
    return Json{errors_for(FixedSize{5120, 510}), errors_for(Poisson{5120, 510}),
                error_of([&] { BatchMemoryManager(Shuffle{100, 10, rank == 2}); })};
  });
  CHECK(std::ranges::count(results, results[0]) == 3);
  const Json& fixed = results[0][0];
  const Json& random = results[0][1];
  CHECK(fixed["own"].get<std::string>().empty());
  CHECK(mentions(fixed["unsplit"], {"PrivacyError", "rank 0: 340 too many", "rank 1: 340 too many",
                                    "rank 2: 340 too many (510 examples instead of 170)"}));
  CHECK(mentions(fixed["step"], {"PrivacyError", "unlike rank 2"}));
  CHECK(random["short"].get<std::string>().ends_with(":\n  rank 1: 2 too few"));
  CHECK(mentions(results[0][2], {"PrivacyError", "rank 2: drop_last: true against false"}));
}

}  // namespace shoal::testing
