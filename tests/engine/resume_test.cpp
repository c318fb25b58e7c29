#include <set>

#include "tests/engine/resumable.h"

namespace shoal::testing {

TEST_CASE("five steps, a save, a new process and five steps are one run of ten") {
  // Without noise and with full batches, the two halves must retrace the whole.
  const Plan exact = plan_with_noise(Poisson{20, 20}, 10, 0);
  const ScratchDirectory elsewhere;
  Resumable whole(elsewhere, exact);
  whole.take(10);

  for (const Plan& plan : {exact, plan_with_noise(Poisson{100, 10}, 10, 1)}) {
    const ScratchDirectory scratch;
    run_ranks(2, [&](int) {
      Resumable first(scratch, plan);
      first.take(5);
      first.engine.save(first.checkpoint, {.extra = {{{"average", torch::arange(3)}}, "[5]"}});
      return Json();
    });
    const auto results = run_ranks(3, [&](int) {
      Resumable second(scratch, plan);
      const SavedState extra = second.engine.load(second.checkpoint);
      const std::size_t steps = second.take(99).size();
      return Json{
          {"extra", {extra.json, extra.tensors[0].first, values_of(extra.tensors[0].second)}},
          {"steps", steps},
          {"same epsilon", second.engine.report().epsilon == plan.epsilon()},
          {"weights", values_of(second.weights())}};
    });
    for (const Json& result : results) {
      CHECK(result["extra"] == Json{"[5]", "average", {0, 1, 2}});
      CHECK(result["steps"] == 5);
      CHECK(result["same epsilon"] == true);
      CHECK(result["weights"] == results[0]["weights"]);
    }
    CHECK(report_ledger(scratch / "ledger").steps == 10);
    if (plan == exact) {
      CHECK(largest_gap(results[0]["weights"], Json(values_of(whole.weights()))) < 1e-5);
    }
  }
}

TEST_CASE("no noise and no draw is used twice, even from one seed and one checkpoint") {
  for (const Sampling& sampling :
       std::vector<Sampling>{Poisson{400, 40}, TruncatedPoisson{400, 40, 90}, FixedSize{400, 40},
                             BallsInBins{400, 200}}) {
    const ScratchDirectory scratch;
    const Plan plan = plan_with_noise(sampling, 40, 1);
    std::set<std::vector<std::int64_t>> draws;
    std::set<std::vector<double>> noises;
    for (int life = 0; life < 4; ++life) {
      Regression task(400);
      // The last two have no ledger, so they take the very same step numbers.
      Engine engine(task.model, nullptr, plan,
                    {.clip_norm = 1.0,
                     .key = seeded_key(),
                     .ledger = life < 2 ? std::optional(scratch / "ledger") : std::nullopt});
      if (life > 0) {
        engine.load(scratch / "checkpoint", {.assume_no_lost_steps = life >= 2});
      }
      for (int step = 0; step < 4; ++step) {
        if (life == 0 && step == 2) {
          engine.save(scratch / "checkpoint");
        }
        const auto result = engine.step([&](const at::Tensor& at) { return task.losses(at) * 0; });
        draws.insert(values_of<std::int64_t>(result.unprotected.indices));
        noises.insert(values_of(task.model->weight.grad()));
      }
    }
    CHECK(draws.size() == 16);
    CHECK(noises.size() == 16);
  }
}

TEST_CASE("after a crash in mid-epoch, no record enters twice in an epoch that is charged once") {
  for (const Sampling& sampling : std::vector<Sampling>{Shuffle{100, 10}, BallsInBins{100, 10}}) {
    const ScratchDirectory scratch;
    const Plan plan = plan_with_noise(sampling, 20, 2);
    // A secure key, so that only the checkpoint can carry the order over.
    const Json before = run_ranks(1, [&](int) {
      // Never destroyed, as in a crash.
      Resumable& run = *new Resumable(scratch, plan, {.key = Key()});
      auto batches = run.take(3);
      run.engine.save(run.checkpoint);
      std::ranges::copy(run.take(2), std::back_inserter(batches));
      return Json(batches);
    })[0];

    Resumable run(scratch, plan, {.key = Key()});
    run.engine.load(run.checkpoint);
    const bool is_shuffle = std::holds_alternative<Shuffle>(sampling);
    CHECK(run.engine.steps_taken() == (is_shuffle ? 5 : 10));
    auto batches = run.take(10 - (is_shuffle ? 5 : 0));
    if (is_shuffle) {
      std::ranges::copy(before.get<decltype(batches)>(), std::back_inserter(batches));
    }
    std::multiset<std::int64_t> epoch;
    for (const auto& batch : batches) {
      epoch.insert(batch.begin(), batch.end());
    }
    CHECK(epoch.size() == 100);
    CHECK(std::set(epoch.begin(), epoch.end()).size() == 100);
    run.take(99);
    CHECK(run.engine.report().steps == 20);
    CHECK(run.engine.report().epsilon == plan.epsilon());
  }
}

TEST_CASE("a refused load names the difference on every rank, and changes nothing") {
  const ScratchDirectory scratch;
  const Plan plan = plan_with_noise(Poisson{100, 10}, 10, 1);
  {
    Resumable first(scratch, plan);
    first.take(3);
    first.engine.save(first.checkpoint);
    CHECK(mentions(error_of([&] { Resumable(scratch, plan).engine.load(first.checkpoint); }),
                   {"PrivacyError", "another writer"}));
  }
  const std::string ledger = bytes_of(scratch / "ledger");
  put_bytes(scratch / "old copy", ledger.substr(0, ledger.find(R"({"type":"settle")")));

  for (const Json& errors : run_ranks(2, [&](int) {
         Json seen;
         const auto try_run = [&](const char* name, const Plan& used,
                                  const EngineOptions& options) {
           Resumable run(scratch, used, options);
           const at::Tensor before = run.weights();
           seen[name] = error_of([&] { run.engine.load(run.checkpoint); });
           seen["unchanged"].push_back(run.weights().equal(before) && run.adam.state().empty() &&
                                       run.engine.steps_taken() == 0);
         };
         try_run("plan", plan_with_noise(Poisson{100, 10}, 11, 1), {});
         try_run("other ledger", plan, {.ledger = scratch / "other"});
         try_run("short ledger", plan, {.ledger = scratch / "old copy"});
         const auto try_model = [&](const char* name, Model model, Optimizer optimizer) {
           Engine engine(std::move(model), std::move(optimizer), plan, {.clip_norm = 1.0});
           seen[name] = error_of([&] { engine.load(scratch / "checkpoint"); });
         };
         Regression task(100);
         try_model("no ledger", task.model, nullptr);
         try_model("optimizer", task.model, task.optimizer);
         torch::optim::Adam reversed(std::vector{task.model->bias, task.model->weight});
         try_model("order", task.model, reversed);
         try_model("shape", torch::nn::Linear(5, 2), nullptr);
         try_model("names", torch::nn::Sequential(task.model), nullptr);
         task.model->bias.requires_grad_(false);
         try_model("frozen", task.model, nullptr);
         return seen;
       })) {
    CHECK(errors["unchanged"] == Json{true, true, true});
    CHECK(mentions(errors["plan"], {"PrivacyError", "steps: 10 against 11"}));
    CHECK(mentions(errors["other ledger"], {"PrivacyError", "not the checkpoint's ledger"}));
    CHECK(mentions(errors["short ledger"], {"PrivacyError", "shorter"}));
    CHECK(mentions(errors["no ledger"], {"PrivacyError", "assume_no_lost_steps"}));
    CHECK(mentions(errors["optimizer"], {"PrivacyError", "Adam", "SGD"}));
    CHECK(mentions(errors["order"], {"PrivacyError", "weight against bias"}));
    CHECK(mentions(errors["shape"], {"weight: trainable F32 [2, 4] against trainable F32 [2, 5]"}));
    CHECK(mentions(errors["names"], {"0.bias: absent against", "F32 [2] against absent"}));
    CHECK(mentions(errors["frozen"], {"bias: trainable F32 [2] against frozen"}));
  }
  CHECK(bytes_of(scratch / "ledger") == ledger);
}

TEST_CASE("adaptive clipping goes on from its bound, and other clipping draws a warning") {
  const ScratchDirectory scratch;
  const Plan plan = plan_with_noise(Poisson{100, 50}, 10, 1);
  const EngineOptions adaptive{.clip_norm = 0.01, .clipping = Clipping::adaptive};
  double bound = 0;
  {
    Resumable first(scratch, plan, adaptive);
    first.take(4);
    first.engine.save(first.checkpoint);
    bound = first.engine.clip_norm();
    CHECK(bound > 0.011);
  }
  for (const bool same : {true, false}) {
    Resumable next(scratch, plan, same ? adaptive : EngineOptions{.clip_norm = 3.0});
    next.engine.load(next.checkpoint);
    CHECK(next.engine.clip_norm() == (same ? bound : 3.0));
    CHECK(next.warnings.count("other clipping") == (same ? 0 : 1));
  }
}

TEST_CASE("each LibTorch optimizer goes on as if it had never stopped") {
  namespace optim = torch::optim;
  using Parameters = std::vector<at::Tensor>;
  using Maker = std::function<std::shared_ptr<optim::Optimizer>(const Parameters&)>;
  const auto maker = []<typename Kind>(Kind*, const auto& options) -> Maker {
    return
        [=](const Parameters& parameters) { return std::make_shared<Kind>(parameters, options); };
  };
  const Plan plan = plan_with_noise(Poisson{20, 20}, 9, 0);
  for (const Maker& make :
       {maker(static_cast<optim::SGD*>(nullptr), optim::SGDOptions(0.1).momentum(0.9)),
        maker(static_cast<optim::Adam*>(nullptr), optim::AdamOptions(0.1).amsgrad(true)),
        maker(static_cast<optim::AdamW*>(nullptr), optim::AdamWOptions(0.1)),
        maker(static_cast<optim::RMSprop*>(nullptr),
              optim::RMSpropOptions(0.1).centered(true).momentum(0.5)),
        maker(static_cast<optim::Adagrad*>(nullptr), optim::AdagradOptions(0.1).lr_decay(0.5))}) {
    const ScratchDirectory scratch;
    std::vector<at::Tensor> weights;
    for (const bool resumes : {false, true}) {
      Regression task(20);
      const auto optimizer = make(task.model->parameters());
      Engine engine(task.model, optimizer, plan, {.clip_norm = 1.0});
      if (resumes) {
        engine.load(scratch / "checkpoint", {.assume_no_lost_steps = true});
      } else {
        engine.step(task.loss_fn());
        engine.step(task.loss_fn());
        optimizer->param_groups()[0].options().set_lr(0.03);
        engine.save(scratch / "checkpoint");
      }
      engine.step(task.loss_fn());
      engine.step(task.loss_fn());
      weights.push_back(task.weights());

      optimizer->param_groups()[0].options().set_lr(0);
      engine.step(task.loss_fn());
      CHECK(task.weights().equal(weights.back()));
    }
    CHECK(weights[0].equal(weights[1]));
  }
}

}  // namespace shoal::testing
