#include <catch2/generators/catch_generators.hpp>
#include <thread>

#include "shoal/privacy/ledger.h"
#include "src/mechanism/run.h"
#include "tests/engine/regression.h"

namespace shoal::testing {
namespace {

StepResult step_by_hand(Engine& engine, const LossFunction& loss_fn) {
  TrainingStep step = engine.begin_step();
  while (const auto indices = step.next_call()) {
    step.answer(loss_fn(*indices));
  }
  return step.release();
}

Engine seeded_engine(Regression& task, const std::optional<std::filesystem::path>& ledger = {}) {
  return {task.model,
          task.optimizer,
          plan_with_noise(FixedSize{100, 12}, 3, 1),
          {.clip_norm = 1.0, .physical_batch_size = 5, .key = seeded_key(), .ledger = ledger}};
}

at::Tensor weights_after_one_step() {
  Regression task(100);
  seeded_engine(task).step(task.loss_fn());
  return task.weights();
}

}  // namespace

TEST_CASE("taking a step's calls one by one is bit-identical to Engine::step") {
  const auto method = GENERATE(ClippingMethod::graph, ClippingMethod::one_at_a_time);
  const auto clipping = GENERATE(Clipping::flat, Clipping::adaptive);
  const auto train = [&](bool by_hand) {
    Regression task(100);
    Engine engine(task.model, task.optimizer, plan_with_noise(Poisson{100, 9}, 12, 1),
                  {.clip_norm = 1.0,
                   .physical_batch_size = 4,
                   .clipping = clipping,
                   .clipping_method = method,
                   .key = seeded_key()});
    Json seen;
    const auto with_dropout = [&](const at::Tensor& indices) {
      seen.push_back({values_of<std::int64_t>(indices), engine.checking()});
      return task.model(torch::dropout(task.x.index({indices}), 0.5, true)).square().sum(1);
    };
    while (!engine.done()) {
      const StepResult result =
          by_hand ? step_by_hand(engine, with_dropout) : engine.step(with_dropout);
      seen.push_back({values_of(result.unprotected.norms), values_of(task.weights())});
    }
    return seen;
  };
  CHECK(train(true) == train(false));
}

TEST_CASE("a step abandoned at any call releases nothing, and its draw is retried") {
  const at::Tensor expected = weights_after_one_step();
  const bool in_mid_call = GENERATE(false, true);
  const ScratchDirectory directory;
  Regression task(100);
  const at::Tensor before = task.weights();
  Engine engine = seeded_engine(task, directory / "ledger");
  bool answered_all = false;
  for (int calls = 0; !answered_all; ++calls) {
    {
      TrainingStep step = engine.begin_step();
      for (int call = 0; call < calls && !answered_all; ++call) {
        const auto indices = step.next_call();
        answered_all = !indices;
        if (indices) {
          step.answer(task.losses(*indices));
        }
      }
      if (in_mid_call) {
        step.next_call();
      }
    }
    REQUIRE(engine.steps_taken() == 0);
    REQUIRE(task.weights().equal(before));
    REQUIRE_FALSE(task.model->weight.grad().defined());
    REQUIRE_FALSE(engine.checking());
    // A check's constant draws have ended with it.
    REQUIRE(torch::rand(8).std().item<double>() > 0);
  }
  engine.step(task.loss_fn());
  CHECK(task.weights().equal(expected));
  engine.close();
  CHECK(report_ledger(directory / "ledger").steps == 1);
}

TEST_CASE("a call out of turn is refused and changes nothing") {
  const at::Tensor expected = weights_after_one_step();
  Regression task(100);
  Engine engine = seeded_engine(task);
  TrainingStep step = engine.begin_step();
  CHECK(mentions(error_of([&] { step.answer(torch::zeros(5)); }), {"logic_error", "next_call()"}));
  CHECK(mentions(error_of([&] { step.release(); }), {"logic_error", "more losses"}));
  CHECK(mentions(error_of([&] { engine.step(task.loss_fn()); }), {"logic_error", "in progress"}));
  std::string on_other_thread;
  std::thread([&] { on_other_thread = error_of([&] { step.next_call(); }); }).join();
  CHECK(mentions(on_other_thread, {"logic_error", "thread"}));

  const at::Tensor first = step.next_call().value();
  CHECK(mentions(error_of([&] { step.next_call(); }), {"logic_error", "no answer yet"}));
  step.answer(task.losses(first));
  step.answer_all([&](const at::Tensor& indices) {
    CHECK(mentions(error_of([&] { step.abandon(); }), {"logic_error", "in progress"}));
    CHECK(mentions(error_of([&] { engine.close(); }), {"logic_error", "in progress"}));
    return task.losses(indices);
  });
  CHECK(step.release().step == 1);

  CHECK(mentions(error_of([&] { step.release(); }), {"logic_error", "has been released"}));
  CHECK(mentions(error_of([&] { step.next_call(); }), {"logic_error", "has been released"}));
  step.abandon();
  CHECK(engine.steps_taken() == 1);
  CHECK(task.weights().equal(expected));
}

TEST_CASE("a step may outlive its engine") {
  const bool closes = GENERATE(false, true);
  Regression task(100);
  std::optional<Engine> engine = seeded_engine(task);
  TrainingStep step = engine->begin_step();
  const at::Tensor indices = step.next_call().value();
  if (closes) {
    engine->close();
  } else {
    engine.reset();
  }
  CHECK(mentions(error_of([&] { step.answer(task.losses(indices)); }), {"abandoned"}));
}

TEST_CASE("when one rank abandons a step, the others throw and all retry the draw") {
  const at::Tensor expected = weights_after_one_step();
  const auto ranks = run_ranks(2, [](int rank) {
    Regression task(100);
    Engine engine = seeded_engine(task);
    const std::string error = error_of([&] {
      if (rank == 0) {
        engine.step(task.loss_fn());
      } else {
        engine.begin_step().abandon();
      }
    });
    step_by_hand(engine, task.loss_fn());
    return Json{error, values_of(task.weights())};
  });
  CHECK(mentions(ranks[0][0], {"DistributedError", "rank 1: abandoned the step"}));
  CHECK(ranks[1][0].get<std::string>().empty());
  CHECK(ranks[0][1] == ranks[1][1]);
  CHECK(largest_gap(ranks[0][1], Json(values_of(expected))) < 1e-5);
}

// NOLINTBEGIN(bugprone-use-after-move): that use is what is tested.
TEST_CASE("an open step costs nothing before its draw, and releases once") {
  const CapturedWarnings about_no_noise;
  detail::Run run(plan_with_noise(FixedSize{100, 10}, 3, 0), {World::alone()},
                  {.size = 2, .type = at::kFloat});
  run.begin(1).abandon();
  CHECK(run.report().steps == 0);

  detail::OpenStep abandoned = run.begin(1);
  const at::Tensor drawn = abandoned.batches().at(0);
  abandoned.sum().add_(100);
  abandoned.abandon();
  CHECK_THROWS_AS(std::move(abandoned).release(), std::logic_error);

  detail::OpenStep step = run.begin(1);
  CHECK(step.batches().at(0).equal(drawn));
  step.sum().add_(5);
  step.count(10);
  CHECK(values_of(std::move(step).release().noisy_mean) == std::vector{0.5, 0.5});
  CHECK_THROWS_AS(std::move(step).release(), std::logic_error);
  CHECK_THROWS_AS(step.sum(), std::logic_error);
  CHECK_THROWS_AS(step.batches(), std::logic_error);
  CHECK(run.steps_taken() == 1);
}
// NOLINTEND(bugprone-use-after-move)

}  // namespace shoal::testing
