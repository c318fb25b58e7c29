#include <catch2/generators/catch_generators.hpp>
#include <thread>

#include "shoal/privacy/ledger.h"
#include "src/mechanism/run.h"
#include "tests/engine/regression.h"

namespace shoal::testing {

TEST_CASE("when one rank throws, all do, no weight changes, and the draw is retried") {
  const auto train = [](int rank) {
    Regression task(100);
    Engine engine(task.model, task.optimizer, plan_with_noise(FixedSize{100, 12}, 1, 1),
                  {.clip_norm = 1.0, .key = seeded_key()});
    const at::Tensor before = task.weights();
    const auto error_if = [&](const LossFunction& on_rank_1) {
      return error_of([&] { engine.step(rank == 1 ? on_rank_1 : task.loss_fn()); });
    };
    Json result;
    if (engine.world().size() > 1) {
      result["thrown"] =
          error_if([](const at::Tensor&) -> at::Tensor { throw std::out_of_range("a secret"); });
      result["unsplit"] =
          error_if([&](const at::Tensor&) { return task.losses(torch::arange(12)); });
      result["unchanged"] = task.weights().equal(before);
    }
    engine.step(task.loss_fn());
    result["weights"] = values_of(task.weights());
    return result;
  };
  const Json alone = run_ranks(1, train)[0];
  const auto ranks = run_ranks(3, train);
  CHECK(ranks[1]["thrown"] == "std::out_of_range: a secret");
  for (const Json& other : {ranks[0], ranks[2]}) {
    CHECK(mentions(other["thrown"], {"DistributedError", "rank 1: threw"}));
    CHECK_FALSE(mentions(other["thrown"], {"secret"}));
    CHECK(mentions(other["unsplit"], {"PrivacyError", "rank 1: "}));
    CHECK(other["unchanged"] == true);
    CHECK(largest_gap(other["weights"], alone["weights"]) < 1e-4);
  }
}

TEST_CASE("when a rank dies or stalls in mid-step, the others stop without an update") {
  const bool dies = GENERATE(true, false);
  const int victim = GENERATE(0, 2);
  const ScratchDirectory directory;
  const auto ranks = run_ranks(3, [&](int rank) {
    Regression task(100);
    const Plan plan = plan_with_noise(FixedSize{100, 12}, 5, 1);
    // All are under way before the short timeout starts to count.
    Engine(task.model, nullptr, plan, {.clip_norm = 1.0}).step(task.loss_fn());
    Engine engine(task.model, task.optimizer, plan,
                  {.clip_norm = 1.0, .physical_batch_size = 2, .timeout = Seconds{dies ? 100 : 2}});
    const at::Tensor before = task.weights();
    const at::Tensor last = engine.physical_batches(0).back();
    const std::string error = error_of([&] {
      engine.step([&](const at::Tensor& indices) {
        if (rank == victim && indices.equal(last)) {
          while (!dies && !std::filesystem::exists(directory / "gave up")) {
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
          }
          raise(SIGKILL);
        }
        return task.losses(indices);
      });
    });
    std::ofstream(directory / "gave up").put('\n');
    return Json{{"error", error},
                {"again", error_of([&] { engine.step(task.loss_fn()); })},
                {"unchanged", task.weights().equal(before) && engine.steps_taken() == 0}};
  });
  CHECK(ranks[victim].is_null());
  for (const Json& other : {ranks[1], ranks[2 - victim]}) {
    CHECK(mentions(other["error"], {"DistributedError", "died", "timeout"}));
    CHECK(other["again"] == other["error"]);
    CHECK(other["unchanged"] == true);
  }
}

TEST_CASE("a count other than the sampler's stops every rank before anything is released") {
  const auto results = run_ranks(2, [](int rank) {
    detail::Run run(plan_with_noise(Shuffle{5120, 512}, 1, 1), {World::from_launcher()},
                    {.size = 1, .type = at::kFloat});
    detail::OpenStep step = run.begin(1);
    step.count(rank == 1 ? 512 : step.batches().front().numel());
    return Json{error_of([&] { std::ignore = std::move(step).release(); }), run.steps_taken()};
  });
  for (const Json& result : results) {
    CHECK(mentions(result[0], {"PrivacyError", "rank 1: 256 too many (512 examples instead of"}));
    CHECK(result[1] == 0);
  }
}

TEST_CASE("replicas that drift apart are named, and their step is not released") {
  const auto results = run_ranks(2, [](int rank) {
    Regression task(100);
    const at::Tensor frozen = torch::zeros(2);
    Engine engine(
        NamedTensors{
            {"weight", task.model->weight}, {"bias", task.model->bias}, {"frozen", frozen}},
        task.optimizer, plan_with_noise(Poisson{100, 12}, 5, 1), {.clip_norm = 1.0});
    const auto error_after_drift = [&](const at::Tensor& tensor) {
      tensor.data()[0] += rank * 1e-3;
      const std::string error = error_of([&] { engine.step(task.loss_fn()); });
      engine.world().broadcast(tensor);
      engine.step(task.loss_fn());
      return error;
    };
    return Json{error_after_drift(frozen), error_after_drift(task.model->bias),
                engine.steps_taken()};
  });
  for (const Json& result : results) {
    CHECK(mentions(result[0], {"PrivacyError", "frozen on rank 1 differs"}));
    CHECK(mentions(result[1], {"PrivacyError", "bias on rank 1 differs"}));
    CHECK(result[2] == 2);
  }
}

TEST_CASE("what fails on one rank at the start fails on all") {
  const ScratchDirectory directory;
  const auto results = run_ranks(2, [&](int rank) {
    Regression task(100);
    const auto error_with = [&](const EngineOptions& options) {
      return error_of(
          [&] { Engine(task.model, nullptr, plan_with_noise(Poisson{100, 12}, 5, 1), options); });
    };
    return Json{error_with({.clip_norm = 1.0 - rank}),
                error_with({.clip_norm = 1.0, .ledger = directory / "."})};
  });
  CHECK(mentions(results[0][0], {"invalid_argument", "rank 1: ", "clip_norm"}));
  CHECK(mentions(results[1][1], {"FileError", "rank 0: "}));
}

TEST_CASE("a signal to one rank stops all of them after the same step") {
  const auto steps = run_ranks(3, [](int rank) {
    Regression task(100);
    static Engine engine(task.model, task.optimizer, plan_with_noise(Poisson{100, 12}, 50, 1),
                         {.clip_norm = 1.0});
    std::signal(SIGTERM, [](int) { engine.request_stop(); });
    while (!engine.done()) {
      if (engine.step(task.loss_fn()).step == 3 && rank == 2) {
        raise(SIGTERM);
      }
    }
    return engine.steps_taken();
  });
  CHECK(steps == std::vector<Json>{4, 4, 4});
}

TEST_CASE(
    "mixing that an experiment finds late voids the guarantee on every rank and in the ledger") {
  const int honest_steps = GENERATE(0, 1);
  const ScratchDirectory directory;
  const auto results = run_ranks(2, [&](int rank) {
    Regression task(100);
    Engine engine(task.model, task.optimizer, plan_with_noise(FixedSize{100, 12}, 500, 1),
                  {.clip_norm = 1.0, .key = seeded_key(), .ledger = directory / "ledger"});
    const std::string error = error_of([&] {
      while (!engine.done()) {
        engine.step([&](const at::Tensor& indices) {
          const at::Tensor inputs = task.x.index({indices});
          const bool mixes = rank == 1 && engine.steps_taken() >= honest_steps;
          return task.model(mixes ? inputs * indices.numel() : inputs).square().sum(1);
        });
      }
    });
    return Json{error, std::isinf(engine.report().epsilon)};
  });
  CHECK(mentions(results[0][0], {"PrivacyError", "rank 1: "}));
  CHECK(results[0][1] == (honest_steps > 0));
  CHECK(results[1][1] == (honest_steps > 0));
  CHECK(std::isinf(report_ledger(directory / "ledger").epsilon) == (honest_steps > 0));
}

TEST_CASE("an update between steps is reported, unless it is declared public") {
  const bool is_public = GENERATE(false, true);
  Regression task(100);
  Engine engine(task.model, task.optimizer, plan_with_noise(FixedSize{100, 12}, 5, 1),
                {.clip_norm = 1.0, .key = seeded_key()});
  const auto loss = [&](const at::Tensor& indices) {
    return task.model(task.x.index({indices})).square().sum(1);
  };
  engine.step(loss);
  task.optimizer.zero_grad();
  loss(at::arange(8)).mean().backward();
  task.optimizer.step();
  if (is_public) {
    engine.declare_public_updates();
  }
  engine.step(loss);
  CHECK(mentions(engine.report().to_json(), {"trained between the steps"}) == !is_public);
}

TEST_CASE("a layer that comes into a module after its engine is refused by name") {
  Regression task(100);
  Engine engine(task.model, task.optimizer, plan_with_noise(FixedSize{100, 12}, 5, 1),
                {.clip_norm = 1.0, .key = seeded_key()});
  task.model->register_module("head", torch::nn::Linear(2, 2));
  const std::string error =
      error_of([&] { engine.step([](const at::Tensor&) { return at::Tensor(); }); });
  CHECK(mentions(error, {"PrivacyError", "'head.weight'"}));
}

}  // namespace shoal::testing
