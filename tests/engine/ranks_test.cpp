#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "shoal/replicas.h"
#include "tests/engine/regression.h"

namespace shoal::testing {
namespace {

// Trains with one seeded key, and returns the examples that the loss function got in each step.
Json train_this_rank(const Sampling& sampling, std::int64_t steps, double noise_multiplier,
                     const std::optional<Shard>& shard = {}) {
  Regression task(dataset_size(sampling));
  torch::optim::SGD optimizer(task.model->parameters(),
                              torch::optim::SGDOptions(0.1).momentum(0.9));
  Engine engine(
      task.model, optimizer, plan_with_noise(sampling, steps, noise_multiplier),
      {.clip_norm = 1.0, .physical_batch_size = 100, .key = seeded_key(), .shard = shard});
  Json shares;
  bool identical = true;
  while (!engine.done()) {
    std::vector<std::int64_t> share;
    engine.step([&](const at::Tensor& indices) {
      if (!engine.checking()) {
        std::ranges::copy(values_of<std::int64_t>(indices), std::back_inserter(share));
      }
      return task.losses(indices);
    });
    shares.push_back(share);
    identical &= check_replicas(task.model).identical();
  }
  return {{"shares", shares},
          {"identical", identical},
          {"weights", values_of(task.weights())},
          {"report", engine.report().to_json()}};
}

std::multiset<std::int64_t> global_batch(const std::vector<Json>& ranks, int step) {
  std::multiset<std::int64_t> batch;
  for (const Json& rank : ranks) {
    batch.merge(rank["shares"][step].get<std::multiset<std::int64_t>>());
  }
  return batch;
}

void check_same_run(const std::vector<Json>& ranks, const std::vector<Json>& alone) {
  for (int step = 0; step < std::ssize(alone[0]["shares"]); ++step) {
    CHECK(global_batch(ranks, step) == global_batch(alone, step));
  }
  for (const Json& rank : ranks) {
    CHECK(rank["identical"] == true);
    CHECK(rank["weights"] == ranks[0]["weights"]);
    CHECK(largest_gap(rank["weights"], alone[0]["weights"]) < 1e-5);
    CHECK(rank["report"] == alone[0]["report"]);
  }
}

}  // namespace

TEST_CASE("a fixed batch of 512 is 256 distinct examples on each of two ranks") {
  const Sampling sampling = GENERATE(Sampling{Shuffle{5120, 512}}, Sampling{FixedSize{5120, 512}});
  const auto ranks = run_ranks(2, [&](int) { return train_this_rank(sampling, 10, 1); });
  for (int step = 0; step < 10; ++step) {
    CHECK(ranks[0]["shares"][step].size() == 256);
    CHECK(ranks[1]["shares"][step].size() == 256);
    const auto batch = global_batch(ranks, step);
    CHECK(std::set(batch.begin(), batch.end()).size() == 512);
  }
}

TEST_CASE("1, 2, 3 and 4 ranks draw the same batches, and reach the same weights and epsilon") {
  const double noise_multiplier = GENERATE(0, 1);
  const auto train = [&](int) { return train_this_rank(Poisson{5120, 512}, 5, noise_multiplier); };
  const auto alone = run_ranks(1, train);
  for (const int size : {2, 3, 4}) {
    const auto ranks = run_ranks(size, train);
    check_same_run(ranks, alone);
    for (int step = 0; step < 5; ++step) {
      std::set<std::size_t> sizes;
      for (const Json& rank : ranks) {
        sizes.insert(rank["shares"][step].size());
      }
      CHECK(*sizes.rbegin() - *sizes.begin() <= 1);
    }
  }
}

TEST_CASE("nothing is padded, and ranks without examples still take the step") {
  const auto [records, size] = GENERATE(std::pair{5, 2}, std::pair{3, 7});
  const Shuffle sampling{records, records};
  const auto train = [&](int) { return train_this_rank(sampling, 2, 1); };
  const auto ranks = run_ranks(size, train);
  check_same_run(ranks, run_ranks(1, train));
  CHECK(std::ssize(global_batch(ranks, 0)) == records);
}

TEST_CASE("on shards, each rank takes the records that it owns, and the run stays the same") {
  const FixedSize sampling{101, 16};
  const ShardOptions options =
      GENERATE(ShardOptions{.strategy = ShardStrategy::contiguous},
               ShardOptions{.strategy = ShardStrategy::shuffled, .copies = 2});
  const auto shard_of = [&](int rank) {
    Shard shard(101, rank, 3, options);
    shard.hand_over(1, shard.holders_of(1).back());
    return shard;
  };
  const auto ranks =
      run_ranks(3, [&](int rank) { return train_this_rank(sampling, 4, 1, shard_of(rank)); });
  check_same_run(ranks, run_ranks(1, [&](int) { return train_this_rank(sampling, 4, 1); }));
  for (int rank = 0; rank < 3; ++rank) {
    const Shard shard = shard_of(rank);
    for (const Json& share : ranks[rank]["shares"]) {
      CHECK(std::ranges::all_of(share, [&](std::int64_t index) { return shard.owns(index); }));
    }
  }
}

TEST_CASE("ranks take rank 0's key and weights") {
  const auto train = [](int rank) {
    Regression task(100);
    task.model->weight.data().add_(rank);
    Engine engine(task.model, task.optimizer, plan_with_noise(Poisson{100, 20}, 2, 1),
                  {.clip_norm = 1.0, .key = rank == 2 ? Key() : seeded_key(rank)});
    while (!engine.done()) {
      engine.step(task.loss_fn());
    }
    return Json{values_of(task.weights()), engine.report().secure};
  };
  const Json alone = run_ranks(1, train)[0];
  for (const Json& rank : run_ranks(3, train)) {
    CHECK(largest_gap(rank[0], alone[0]) < 1e-4);
    CHECK(rank[1] == false);
  }
}

TEST_CASE("any other difference between ranks is refused on all of them, by name") {
  const auto results = run_ranks(2, [](int rank) {
    const Plan plan = plan_with_noise(Poisson{101, 10}, 2, 1);
    const auto error_with = [&](const Plan& own, const EngineOptions& options, int features = 4) {
      Regression task(1, features);
      return error_of([&] { Engine(task.model, task.optimizer, own, options); });
    };
    const auto with_shard = [&](const ShardOptions& options) {
      return error_with(plan, {.clip_norm = 1.0, .shard = Shard(101, options)});
    };
    return Json{{"rank 1: dataset_size",
                 error_with(plan_with_noise(Poisson{101 + rank, 10}, 2, 1), {.clip_norm = 1.0})},
                {"rank 1: noise_multiplier",
                 error_with(plan_with_noise(Poisson{101, 10}, 2, 1 + rank), {.clip_norm = 1.0})},
                {"clip_norm", error_with(plan, {.clip_norm = 1.0 + rank * 1e-12})},
                {"rank 1: weight", error_with(plan, {.clip_norm = 1.0}, 4 + rank)},
                {"rank 1: shard", with_shard({ShardStrategy::shuffled, std::uint64_t(rank)})},
                {"without an owner", with_shard({.drop_last = true})}};
  });
  for (const Json& errors : results) {
    for (const auto& [subject, error] : errors.items()) {
      CHECK(mentions(error, {"PrivacyError", subject}));
    }
  }
}

}  // namespace shoal::testing
