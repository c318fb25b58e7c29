#include "shoal/privacy/plan.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "tests/support/files.h"
#include "tests/support/warnings.h"

namespace shoal {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using testing::CapturedWarnings;

constexpr Poisson kPoisson{5120, 512};
constexpr Shuffle kShuffle{5120, 512};

PlanOptions one_epoch() {
  return {.delta = 1e-5, .epochs = 1, .noise_multiplier = 1};
}

TEST_CASE("shuffling that is accounted as Poisson is refused, with both figures") {
  PlanOptions options = one_epoch();
  options.account_as = "Poisson";
  CHECK_THROWS_AS(Plan(kShuffle, options), PrivacyError);
  CHECK_THROWS_WITH(Plan(kShuffle, options), ContainsSubstring("2.85") &&
                                                 ContainsSubstring("4.37") &&
                                                 ContainsSubstring("on_mismatch"));
  CHECK_FALSE(Plan(kPoisson, options).account_as());
  options.account_as = Poisson{5120, 511};
  CHECK_THROWS_WITH(Plan(kPoisson, options), ContainsSubstring("batch 511 of 5120"));
}

TEST_CASE("a mismatch that goes ahead warns once, and keeps the epsilon that holds") {
  const CapturedWarnings warnings;
  PlanOptions options = one_epoch();
  options.account_as = "poisson";
  options.on_mismatch = OnMismatch::warn;
  const Plan plan(kShuffle, options);
  CHECK_THAT(plan.epsilon(), WithinAbs(4.377, 1e-3));
  CHECK_THAT(*plan.nominal_epsilon(), WithinAbs(2.855, 1e-3));
  CHECK(warnings.messages().size() == 1);
  CHECK(warnings.count("no guarantee") == 1);

  options.noise_multiplier.reset();
  options.epsilon = 2.855;
  const Plan calibrated(kShuffle, options);
  CHECK_THAT(calibrated.noise_multiplier(), WithinAbs(1, 1e-3));
  CHECK_THAT(calibrated.epsilon(), WithinAbs(4.377, 5e-3));

  options.adjacency = Adjacency::add_remove;
  CHECK_THROWS_AS(Plan(kShuffle, options), PrivacyError);
}

TEST_CASE("a plan warns of a large delta and of no noise") {
  const CapturedWarnings warnings;
  const Plan fine(kPoisson, one_epoch());
  CHECK(warnings.messages().empty());
  const Plan bare(kPoisson, {.delta = 1. / 5120, .steps = 1, .noise_multiplier = 0});
  CHECK(warnings.count("1 / dataset_size") == 1);
  CHECK(warnings.count("noise_multiplier is 0") == 1);
  CHECK(std::isinf(bare.epsilon()));
  CHECK(bare.epsilon_after(0) == 0);
}

TEST_CASE("epochs become whole steps") {
  const auto steps = [](const Sampling& sampling, double epochs) {
    return Plan(sampling, {.delta = 1e-5, .epochs = epochs, .noise_multiplier = 1}).steps();
  };
  CHECK(steps(Poisson{1000, 300}, 3) == 12);
  CHECK(steps(Shuffle{1000, 300, true}, 3) == 9);
  CHECK(steps(Poisson{100, 1}, 0.07) == 7);
  CHECK(steps(Poisson{100, 1}, 0.071) == 8);
  CHECK(steps(Poisson{100, 1}, 1e-300) == 1);
}

TEST_CASE("the rate that is accounted is the batch size over the dataset size") {
  const auto epsilon = [](const Poisson& sampling) {
    return Plan(sampling, {.delta = 1e-5, .steps = 500, .noise_multiplier = 1}).epsilon();
  };
  CHECK(epsilon({930, 10}) == epsilon({93, 1}));
  CHECK(epsilon({930, 10}) < epsilon({92, 1}));
}

TEST_CASE("reading epsilon changes nothing, and the progress figure bounds it") {
  const Plan plan(kPoisson, {.delta = 1e-5, .steps = 250, .epsilon = 3});
  const double whole = plan.epsilon();
  for (const std::int64_t steps : {0, 1, 2, 3, 124, 249, 250}) {
    CHECK(plan.epsilon_after(steps) <= plan.epsilon_for_progress(steps));
    CHECK(plan.epsilon_for_progress(steps) <= plan.epsilon_after(steps + 2));
  }
  CHECK(plan.epsilon_after(250) == whole);
  CHECK(plan.epsilon_after(251) > whole);
  CHECK(Plan::from_json(plan.to_json()).epsilon() == whole);
}

TEST_CASE("a schedule is accounted step by step as it is used") {
  const Plan plan(kPoisson,
                  {.delta = 1e-5, .steps = 10, .epsilon = 2, .noise_schedule = {1.5, 1, 0.75}});
  CHECK(plan.noise_multiplier_at(3) == 1.5 * plan.noise_multiplier());
  CHECK(plan.noise_multiplier_at(4) == plan.noise_multiplier());
  PrivacyEvent used{kPoisson};
  for (std::int64_t step = 0; step < 12; ++step) {
    used.stages.push_back({plan.noise_multiplier_at(step), 1});
    CHECK(plan.epsilon_after(step + 1) == PrivacyCurve({used}, plan.adjacency()).epsilon(1e-5));
  }
  CHECK(plan.epsilon() <= 2);
  CHECK(plan.epsilon() > 1.998);
}

TEST_CASE("a plan survives JSON, and names what differs") {
  const CapturedWarnings warnings;
  const Plan plan(TruncatedPoisson{1000, 10, 20}, {.delta = 1e-7,
                                                   .steps = 30,
                                                   .noise_multiplier = 1 / 0.7,
                                                   .unit = "us\"er",
                                                   .account_as = Shuffle{1000, 10, true},
                                                   .on_mismatch = OnMismatch::warn,
                                                   .noise_schedule = {0.1 + 0.7, 2}});
  const std::string json = plan.to_json();
  const Plan again = Plan::from_json(json);
  CHECK(again == plan);
  CHECK(again.epsilon() == plan.epsilon());
  CHECK(again.nominal_epsilon() == plan.nominal_epsilon());
  CHECK(warnings.messages().size() == 1);
  CHECK(plan.differences(Plan::from_json(testing::with_replaced(json, ":30", ":31"))) ==
        std::vector<std::string>{"steps: 30 against 31"});
  for (const std::string& broken :
       {std::string("[]"), json.substr(0, 40), std::string(100'000, '['),
        testing::with_replaced(json, ":30", ":30.5"), testing::with_replaced(json, ":30", ":-1"),
        testing::with_replaced(json, "1e-07", "2")}) {
    CHECK_THROWS_AS(Plan::from_json(broken), std::invalid_argument);
  }
}

TEST_CASE("options out of range are named") {
  const auto [options, name] = GENERATE(table<PlanOptions, std::string>({
      {{.steps = 1, .noise_multiplier = 1}, "delta"},
      {{.delta = NAN, .steps = 1, .noise_multiplier = 1}, "delta"},
      {{.delta = 1e-5, .noise_multiplier = 1}, "steps and epochs"},
      {{.delta = 1e-5, .steps = 1, .epochs = 1, .noise_multiplier = 1}, "steps and epochs"},
      {{.delta = 1e-5, .steps = 1}, "epsilon and noise_multiplier"},
      {{.delta = 1e-5, .steps = -1, .noise_multiplier = 1}, "steps"},
      {{.delta = 1e-5, .steps = 0, .epsilon = 1}, "0 steps"},
      {{.delta = 1e-5, .epochs = 1e300, .noise_multiplier = 1}, "epochs"},
      {{.delta = 1e-5, .steps = 1, .epsilon = 0}, "epsilon"},
      {{.delta = 1e-5, .steps = 1, .noise_multiplier = -1}, "noise_multiplier"},
      {{.delta = 1e-5, .steps = 1, .noise_multiplier = 1, .unit = ""}, "unit"},
      {{.delta = 1e-5, .steps = 1, .noise_multiplier = 1, .account_as = "uniform"}, "fixed_size"},
      {{.delta = 1e-5, .steps = 1, .noise_multiplier = 1, .noise_schedule = {1, 1}}, "2 entries"},
      {{.delta = 1e-5, .steps = 1, .noise_multiplier = 1, .noise_schedule = {0}}, "factor"},
  }));
  CHECK_THROWS_AS(Plan(kPoisson, options), std::invalid_argument);
  CHECK_THROWS_WITH(Plan(kPoisson, options), ContainsSubstring(name));
}

}  // namespace
}  // namespace shoal
