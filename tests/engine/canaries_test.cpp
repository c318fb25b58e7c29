#include "shoal/canaries.h"

#include "examples/support/planted_faults.h"
#include "tests/engine/regression.h"

namespace shoal::testing {

TEST_CASE("canaries refute each planted fault and not the honest engine, on one rank and two") {
  using examples::Fault;
  for (const Sampling& sampling :
       std::vector<Sampling>{Poisson{2000, 400}, TruncatedPoisson{2000, 400, 520},
                             FixedSize{2000, 400}, Shuffle{2000, 400}, BallsInBins{2000, 400}}) {
    const Plan plan(sampling, {.delta = 1e-6, .epochs = 2, .epsilon = 2});
    for (const int size : {1, 2}) {
      CAPTURE(name_of(sampling), size);
      const auto bounds = run_ranks(size, [&](int) {
        const CapturedWarnings warnings;
        Json seen;
        for (const Fault fault :
             {Fault::none, Fault::small_noise, Fault::no_clipping, Fault::repeated_noise}) {
          const ScoreAudit audit = examples::audit_with_fault(plan, fault, seeded_key());
          seen.push_back({audit.epsilon_lower_bound, audit.findings.size()});
        }
        return seen;
      });
      CHECK(bounds.front() == bounds.back());
      CHECK(bounds[0][0][0] < plan.epsilon());
      CHECK(bounds[0][0][1] == 0);
      for (const int fault : {1, 2, 3}) {
        CAPTURE(fault);
        CHECK(bounds[0][fault][0] > plan.epsilon());
        CHECK(bounds[0][fault][1] == 1);
      }
    }
  }
}

TEST_CASE("canaries ride along in a model's training, and see what little noise hides") {
  Regression task(600);
  Canaries canaries(600, {.count = 300, .key = seeded_key()});
  CHECK_THROWS_AS(canaries.observe(), std::invalid_argument);
  Model model(task.model);
  model.parameters.emplace_back("canaries", canaries.parameter());
  Engine engine(model, task.optimizer, plan_with_noise(Shuffle{600, 200}, 6, 0.4),
                {.clip_norm = 0.5, .key = seeded_key()});
  const at::Tensor all = torch::arange(600);
  const auto loss_before = task.losses(all).mean().item<double>();
  while (!engine.done()) {
    engine.step([&](const at::Tensor& at) { return canaries.losses(at, task.losses(at)); });
    canaries.observe();
  }
  CHECK(task.losses(all).mean().item<double>() < loss_before);
  const ScoreAudit audit = canaries.audit(engine.report());
  CHECK(audit.epsilon_lower_bound > 2);
  CHECK(audit.findings.empty());
  CHECK_THROWS_AS(Canaries(10), std::invalid_argument);
  CHECK_THROWS_AS(Canaries(100, {.count = 101}), std::invalid_argument);
}

}  // namespace shoal::testing
