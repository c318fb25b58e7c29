#include <catch2/catch_approx.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "shoal/privacy/ledger.h"
#include "shoal/privacy/sampler.h"
#include "tests/engine/regression.h"

namespace shoal::testing {

TEST_CASE(
    "without noise, a step is the clipped sum over the plan's batch size, however it is cut") {
  const std::int64_t physical = GENERATE(1, 2, 3, 8, 100);
  const Sampling sampling = GENERATE(Sampling{Shuffle{8, 8}}, Sampling{Poisson{49, 7}},
                                     Sampling{Shuffle{11, 8}}, Sampling{BallsInBins{30, 10}});
  Regression task(dataset_size(sampling));
  Engine engine(task.model, task.optimizer, plan_with_noise(sampling, 2, 0),
                {.clip_norm = 1.5, .physical_batch_size = physical, .key = seeded_key()});
  while (!engine.done()) {
    const at::Tensor indices = torch::cat(engine.physical_batches(engine.steps_taken()));
    const at::Tensor expected =
        task.weights() - task.clipped_sum(indices, 1.5) / batch_size(sampling);
    const at::Tensor norms = task.gradients(indices).norm(2, 1);
    const auto loss = task.losses(indices).mean().item<double>();

    const StepResult result = engine.step(task.loss_fn());
    CHECK(largest_gap(task.weights(), expected) < 1e-5);
    CHECK(result.step == engine.steps_taken());
    CHECK(result.unprotected.indices.equal(indices));
    CHECK(result.unprotected.batch_size == indices.numel());
    CHECK(result.unprotected.loss == Catch::Approx(loss));
    CHECK(largest_gap(result.unprotected.norms, norms) < 1e-4);
  }
}

TEST_CASE("a logical batch of 10 in physical batches of 4 is three calls and one update") {
  Regression task(20);
  int updates = 0;
  Optimizer counter;
  counter.step = [&] { ++updates; };
  Engine engine(task.model, counter, plan_with_noise(Shuffle{20, 10}, 1, 1),
                {.clip_norm = 1.0, .physical_batch_size = 4});
  std::vector<std::int64_t> sizes;
  engine.step([&](const at::Tensor& indices) {
    if (!engine.checking()) {
      sizes.push_back(indices.numel());
    }
    return task.losses(indices);
  });
  CHECK(sizes == std::vector<std::int64_t>{4, 4, 2});
  CHECK(updates == 1);
  CHECK(engine.report().steps == 1);
}

TEST_CASE("the engine draws what a sampler with its seeded key draws, empty batches included") {
  Regression task(10);
  const Plan plan = plan_with_noise(Poisson{10, 1}, 30, 1);
  Engine engine(task.model, task.optimizer, plan, {.clip_norm = 1.0, .key = seeded_key()});
  Sampler sampler(plan.sampling(), {.key = seeded_key()});
  int empty_batches = 0;
  while (!engine.done()) {
    for (const std::vector<std::int64_t>& batch : sampler) {
      const at::Tensor before = task.weights();
      bool called = false;
      const Unprotected seen = engine
                                   .step([&](const at::Tensor& indices) {
                                     called = true;
                                     return task.losses(indices);
                                   })
                                   .unprotected;
      CHECK(values_of<std::int64_t>(seen.indices) == batch);
      CHECK(called == !batch.empty());
      CHECK(std::isnan(seen.loss) == batch.empty());
      CHECK(task.weights().ne(before).any().item<bool>());
      empty_batches += batch.empty();
    }
  }
  CHECK(empty_batches > 3);
  CHECK(engine.report().epsilon == plan.epsilon());
}

TEST_CASE("noise follows the schedule, and is independent across parameters and steps") {
  const CapturedWarnings warnings;
  const at::Tensor used = torch::zeros({20000}).requires_grad_();
  const at::Tensor idle = torch::zeros({20000}).requires_grad_();
  const Plan plan(Poisson{100, 4},
                  {.delta = 1e-5, .steps = 2, .noise_multiplier = 2, .noise_schedule = {1, 3}});
  Engine engine(NamedTensors{{"used", used}, {"idle", idle}}, nullptr, plan,
                {.clip_norm = 0.5, .key = seeded_key()});
  std::vector<at::Tensor> noises;
  for (const double multiplier : {2, 6}) {
    engine.step([&](const at::Tensor& indices) {
      return (torch::zeros({indices.numel(), 1}) * used).sum(1);
    });
    for (const at::Tensor& noise : {used.grad(), idle.grad()}) {
      CHECK(noise.std().item<double>() == Catch::Approx(multiplier * 0.5 / 4).epsilon(0.02));
      noises.push_back(noise);
    }
  }
  CHECK(largest_gap(torch::stack(noises).corrcoef(), torch::eye(4)) < 0.03);
  CHECK(used.count_nonzero().item<int>() == 0);
}

TEST_CASE("two bounds of 1 get the noise of a sensitivity of root 2") {
  Regression task(4, 10000);
  task.x.zero_();
  Engine engine(task.model, nullptr, plan_with_noise(Poisson{4, 4}, 1, 1),
                {.clip_norm = LayerBounds{{"weight", 1}, {"bias", 1}},
                 .clipping = Clipping::per_layer,
                 .key = seeded_key()});
  engine.step(task.loss_fn());
  CHECK(task.model->weight.grad().std().item<double>() ==
        Catch::Approx(std::sqrt(2) / 4).epsilon(0.02));
}

TEST_CASE("a secure key never repeats its noise, and a seeded one does and says so") {
  const bool secure = GENERATE(true, false);
  const Key key = secure ? Key() : seeded_key();
  std::vector<at::Tensor> weights;
  for (int run = 0; run < 2; ++run) {
    Regression task(8);
    Engine engine(task.model, task.optimizer, plan_with_noise(Poisson{8, 8}, 1, 1),
                  {.clip_norm = 1.0, .key = key});
    engine.step(task.loss_fn());
    weights.push_back(task.weights());
    CHECK(engine.report().secure == secure);
    CHECK(task.warnings.count("seed") == (secure ? 0 : 1));
  }
  CHECK(weights[0].equal(weights[1]) != secure);
}

TEST_CASE("after the loss function throws, nothing has changed, and the same draw is retried") {
  std::vector<at::Tensor> weights;
  for (const bool fails : {false, true}) {
    Regression task(100);
    Engine engine(task.model, task.optimizer, plan_with_noise(FixedSize{100, 12}, 2, 1),
                  {.clip_norm = 1.0, .physical_batch_size = 4, .key = seeded_key()});
    engine.step(task.loss_fn());
    if (fails) {
      const at::Tensor before = task.weights();
      const at::Tensor kept = task.model->weight.grad();
      const at::Tensor released = kept.clone();
      const at::Tensor last = engine.physical_batches(1).back();
      const auto failing = [&](const at::Tensor& indices) {
        if (indices.equal(last)) {
          task.losses(indices).sum().backward();
          throw std::out_of_range("a bad record");
        }
        return task.losses(indices);
      };
      CHECK_THROWS_AS(engine.step(failing), std::out_of_range);
      CHECK(task.weights().equal(before));
      CHECK(engine.steps_taken() == 1);
      CHECK_FALSE(task.model->weight.grad().defined());
      CHECK(kept.equal(released));
    }
    engine.step(task.loss_fn());
    CHECK(engine.report().steps == 2);
    weights.push_back(task.weights());
  }
  CHECK(weights[0].equal(weights[1]));
}

TEST_CASE("a draw is spent once its noise is drawn, even if the optimizer throws") {
  Regression task(100);
  Optimizer broken;
  broken.step = [] { throw std::range_error("no update"); };
  Engine engine(task.model, broken, plan_with_noise(Poisson{100, 10}, 1, 1), {.clip_norm = 1.0});
  CHECK_THROWS_AS(engine.step(task.loss_fn()), std::range_error);
  CHECK(engine.done());
  const Report report = engine.report();
  CHECK(mentions(error_of([&] { engine.step(task.loss_fn()); }), {"PrivacyError", "used up"}));
  CHECK(engine.report().to_json() == report.to_json());
}

TEST_CASE("a gradient without noise never reaches a weight") {
  Regression task(8);
  const Plan plan = plan_with_noise(Poisson{8, 8}, 2, 0);
  const at::Tensor everyone = torch::arange(8);

  SECTION("stale gradients are cleared, also on frozen and foreign parameters") {
    const at::Tensor foreign = torch::zeros(3);
    foreign.mutable_grad() = torch::ones(3);
    task.optimizer.add_param_group({{foreign}});
    task.losses(everyone).sum().backward();
    task.model->bias.requires_grad_(false);
    const at::Tensor before = task.weights();
    Engine engine(task.model, task.optimizer, plan, {.clip_norm = 1e-3});
    engine.step(task.loss_fn());
    CHECK((task.weights() - before).norm().item<double>() <= 1e-3);
    CHECK(task.model->bias.equal(before.slice(0, 8)));
    CHECK(foreign.count_nonzero().item<int>() == 0);
    CHECK_NOTHROW(task.optimizer.zero_grad(/*set_to_none=*/false));
  }
  SECTION("L-BFGS is refused") {
    torch::optim::LBFGS lbfgs(task.model->parameters());
    CHECK(mentions(error_of([&] { Engine(task.model, lbfgs, plan, {.clip_norm = 1.0}); }),
                   {"PrivacyError", "L-BFGS"}));
  }
  SECTION("a trainable parameter outside the model is refused, whenever it is added") {
    Engine engine(task.model, task.optimizer, plan, {.clip_norm = 1.0});
    task.optimizer.add_param_group({{torch::zeros(3).requires_grad_()}});
    const std::vector<std::string> refusal{"PrivacyError", "parameter 2", "not in the model"};
    CHECK(mentions(error_of([&] { engine.step(task.loss_fn()); }), refusal));
    CHECK(mentions(error_of([&] { Engine(task.model, task.optimizer, plan, {.clip_norm = 1.0}); }),
                   refusal));
    CHECK(engine.report().steps == 0);
  }
}

TEST_CASE("gradients are views of one buffer, which later steps reuse") {
  Regression task(8);
  torch::optim::Adam adam(task.model->parameters());
  Engine engine(task.model, adam, plan_with_noise(Poisson{8, 8}, 3, 1), {.clip_norm = 1.0});
  engine.step(task.loss_fn());
  const auto first = task.model->weight.grad().storage().getWeakStorageImpl();
  engine.step(task.loss_fn());
  CHECK_FALSE(first.expired());
  CHECK(task.model->weight.grad().is_alias_of(task.model->bias.grad()));
}

TEST_CASE("gradients take the type and memory format of their parameters") {
  const CapturedWarnings warnings;
  const at::Tensor narrow = torch::zeros({3}, torch::kBFloat16).requires_grad_();
  const at::Tensor transposed = torch::zeros({3, 2}).t().requires_grad_();
  const at::Tensor slope = torch::arange(6.0).view({2, 3});
  Engine engine(NamedTensors{{"narrow", narrow}, {"transposed", transposed}}, nullptr,
                plan_with_noise(Poisson{1, 1}, 1, 0), {.clip_norm = 100.0});
  engine.step(
      [&](const at::Tensor&) { return (narrow.sum() + (transposed * slope).sum()).view(1); });
  CHECK(narrow.grad().equal(torch::ones({3}, torch::kBFloat16)));
  CHECK(transposed.grad().equal(slope));
  CHECK(transposed.grad().strides() == transposed.strides());
}

TEST_CASE("bad options and calls are refused") {
  Regression task(8);
  const Plan plan = plan_with_noise(Poisson{8, 8}, 2, 1);
  const auto error_with = [&](const EngineOptions& options) {
    return error_of([&] { Engine(task.model, task.optimizer, plan, options); });
  };
  for (const double bound : {0.0, -1.0, std::nan(""), HUGE_VAL}) {
    CHECK(mentions(error_with({.clip_norm = bound}), {"invalid_argument", "clip_norm"}));
  }
  CHECK(mentions(error_with({.clip_norm = 1.0, .physical_batch_size = 0}),
                 {"invalid_argument", "physical_batch_size"}));
  CHECK(mentions(error_with({.clip_norm = 1.0, .timeout = Seconds{0}}), {"timeout"}));
  CHECK(mentions(error_with({.clip_norm = 1.0, .shard = Shard(9, 0, 1)}), {"9 records"}));
  CHECK(mentions(error_with({.clip_norm = 1.0, .shard = Shard(8, 0, 2)}), {"rank 0 of 2"}));

  Engine engine(task.model, task.optimizer, plan, {.clip_norm = 1.0});
  const auto nested = [&](const at::Tensor&) {
    return engine.step(task.loss_fn()).unprotected.norms;
  };
  CHECK(mentions(error_of([&] { engine.step(nested); }), {"a step is in progress"}));
  CHECK_THROWS_AS(engine.physical_batches(-1), std::invalid_argument);
  CHECK_THROWS_AS(engine.physical_batches(2), std::invalid_argument);
  engine.close();
  CHECK(engine.done());
  CHECK(mentions(error_of([&] { engine.step(task.loss_fn()); }), {"PrivacyError", "closed"}));
}

TEST_CASE("a step is in the ledger before the loss function runs, and a stop gives the rest back") {
  const ScratchDirectory directory;
  Regression task(100);
  const Plan plan = plan_with_noise(Shuffle{100, 10}, 1000, 1);
  Engine engine(task.model, task.optimizer, plan,
                {.clip_norm = 1.0, .ledger = directory / "ledger"});
  while (!engine.done()) {
    engine.step([&](const at::Tensor& indices) {
      CHECK(report_ledger(directory / "ledger").steps > engine.steps_taken());
      if (engine.steps_taken() == 4) {
        engine.request_stop();
      }
      return task.losses(indices);
    });
  }
  engine.close();
  CHECK(engine.steps_taken() == 5);
  CHECK(report_ledger(directory / "ledger").steps == 5);
  CHECK(engine.report().epsilon == plan.epsilon_after(5));
}

}  // namespace shoal::testing
