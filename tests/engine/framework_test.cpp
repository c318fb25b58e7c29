// What a training framework needs of an engine, beyond the open step.

#include <catch2/generators/catch_generators.hpp>

#include "tests/engine/resumable.h"

namespace shoal::testing {

TEST_CASE("a new physical batch size changes the calls, and not the update") {
  Regression task(60);
  Engine engine(task.model, task.optimizer, plan_with_noise(FixedSize{60, 30}, 2, 0),
                {.clip_norm = 1.5, .key = seeded_key()});
  const at::Tensor drawn = torch::cat(engine.physical_batches(0));
  const at::Tensor expected = task.weights() - task.clipped_sum(drawn, 1.5) / 30;
  engine.set_physical_batch_size(4);

  const std::vector<at::Tensor> batches = engine.physical_batches(0);
  for (const at::Tensor& batch : batches) {
    CHECK(batch.numel() <= 4);
  }
  CHECK(std::get<0>(torch::cat(batches).sort()).equal(std::get<0>(drawn.sort())));
  CHECK(engine.step(task.loss_fn()).unprotected.indices.equal(torch::cat(batches)));
  CHECK(largest_gap(task.weights(), expected) < 1e-5);

  CHECK_THROWS_AS(engine.set_physical_batch_size(0), std::invalid_argument);
  engine.set_physical_batch_size(std::nullopt);
  CHECK(engine.physical_batches(1).size() == 1);
}

TEST_CASE("an open step tells when it is answered, and its batches cannot be cut anew") {
  Regression task(20);
  Engine engine(task.model, task.optimizer, plan_with_noise(Shuffle{20, 10}, 1, 1),
                {.clip_norm = 1.0, .physical_batch_size = 4});
  TrainingStep step = engine.begin_step();
  CHECK_THROWS_AS(engine.set_physical_batch_size(2), std::logic_error);
  std::int64_t trained = 0;
  while (!step.is_answered()) {
    const at::Tensor indices = step.next_call().value();
    trained += engine.checking() ? 0 : indices.numel();
    step.answer(task.losses(indices));
  }
  CHECK(trained == 10);
  CHECK(!step.next_call());
  CHECK(step.release().step == 1);
}

TEST_CASE("a checkpoint without weights resumes the run, and leaves the weights alone") {
  const ScratchDirectory scratch;
  const Plan plan = plan_with_noise(Poisson{100, 10}, 20, 2);
  {
    Resumable first(scratch, plan);
    first.take(3);
    first.engine.save_without_weights(first.checkpoint);
    first.engine.close();
  }
  Resumable second(scratch, plan);
  const at::Tensor weights = second.weights();
  second.engine.load(second.checkpoint);
  CHECK(second.engine.steps_taken() == 3);
  CHECK(second.weights().equal(weights));
}

TEST_CASE("no checkpoint is saved after an update that was cut short") {
  const ScratchDirectory scratch;
  Regression task(20);
  Optimizer failing;
  failing.step = [] { throw std::range_error("out of memory"); };
  Engine engine(task.model, failing, plan_with_noise(Shuffle{20, 10}, 2, 1),
                {.clip_norm = 1.0, .ledger = scratch / "ledger"});
  CHECK_THROWS_AS(engine.step(task.loss_fn()), std::range_error);
  CHECK_THROWS_AS(engine.save(scratch / "checkpoint"), PrivacyError);
  CHECK_THROWS_AS(engine.save_without_weights(scratch / "checkpoint"), PrivacyError);
  CHECK(!std::filesystem::exists(scratch / "checkpoint"));
}

TEST_CASE("an adaptive bound stops at its limits") {
  // Every gradient is far above the first range, and far below the second.
  const auto [start, limit] = GENERATE(std::pair{1e-6, 2e-6}, std::pair{1e6, 5e5});
  Regression task(20);
  Engine engine(task.model, nullptr, plan_with_noise(Shuffle{20, 10}, 6, 0),
                {.clip_norm = start,
                 .clipping = Clipping::adaptive,
                 .adaptive = {.rate = 1, .min_clip_norm = start / 2, .max_clip_norm = start * 2}});
  while (!engine.done()) {
    engine.step(task.loss_fn());
  }
  CHECK(engine.clip_norm() == limit);
}

}  // namespace shoal::testing
