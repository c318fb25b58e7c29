#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include "tests/accounting/settings.h"

namespace shoal {
namespace {

using Catch::Matchers::WithinRel;
using testing::random_settings;
using testing::Setting;

TEST_CASE("epsilon is monotone in the noise, delta and the steps") {
  for (const Setting& setting : random_settings(GENERATE(1, 2))) {
    INFO(setting.text());
    const double epsilon = setting.epsilon();
    Setting other = setting;
    other.sigma *= 1.001;
    CHECK(other.epsilon() < epsilon);
    CHECK(setting.curve().epsilon(setting.delta * 1.05) < epsilon);
    other = setting;
    other.steps += 1;
    CHECK(other.epsilon() >= epsilon);
  }
}

TEST_CASE("a calibrated noise multiplier never overshoots, and wastes next to nothing") {
  for (Setting setting : random_settings(3)) {
    const double target = setting.sigma;
    setting.sigma = 1;
    setting.sigma = calibrate(setting.event(), setting.adjacency, target, setting.delta);
    INFO(setting.text());
    const double epsilon = setting.epsilon();
    CHECK(epsilon <= target);
    CHECK(epsilon >= target * 0.999);
  }
}

TEST_CASE("calibration meets tiny and huge targets") {
  const double target = GENERATE(1e-4, 0.01, 7.0, 50.0, 1000.0, 1e9);
  const auto accountant = GENERATE(Accountant::pld, Accountant::rdp);
  const Poisson sampling{60'000, 600};
  const double sigma =
      calibrate({sampling, {{1, 1000}}}, Adjacency::add_remove, target, 1e-5, accountant);
  const double epsilon =
      PrivacyCurve({{sampling, {{sigma, 1000}}}}, Adjacency::add_remove, accountant).epsilon(1e-5);
  CHECK(epsilon <= target);
  CHECK(epsilon >= target * 0.99);
}

TEST_CASE("delta at epsilon undoes epsilon at delta") {
  for (const Setting& setting : random_settings(4)) {
    INFO(setting.text());
    CHECK_THAT(setting.curve().delta(setting.epsilon()), WithinRel(setting.delta, 0.03));
  }
}

TEST_CASE("epsilon never falls as delta falls, and RDP takes over below the floor") {
  const PrivacyCurve curve({{Poisson{60'000, 600}, {{1, 1000}}}}, Adjacency::add_remove);
  double previous = 0;
  for (const int power : {1, 2, 3, 5, 8, 10, 12, 14, 16, 18, 20, 40, 100, 249, 251, 300, 320}) {
    const double delta = std::pow(10.0, -power);
    CHECK(curve.epsilon(delta) > previous);
    CHECK(curve.accountant(delta) == (power < 250 ? Accountant::pld : Accountant::rdp));
    previous = curve.epsilon(delta);
  }
  CHECK(std::isfinite(previous));
}

TEST_CASE("a run cut in two events costs what it costs whole") {
  for (Setting setting : random_settings(5)) {
    INFO(setting.text());
    setting.steps = 3 * steps_per_epoch(setting.sampling);
    const PrivacyEvent part{setting.sampling, {{setting.sigma, setting.steps / 3}}};
    // A noise multiplier one bit away keeps the parts from being joined.
    const PrivacyEvent rest{setting.sampling,
                            {{std::nextafter(setting.sigma, 99.0), setting.steps / 3 * 2}}};
    CHECK_THAT(PrivacyCurve({part, rest}, setting.adjacency).epsilon(setting.delta),
               WithinRel(setting.epsilon(), 1e-3));
  }
}

TEST_CASE("the lower bound for shuffling stays below the guarantee, also in mid-epoch") {
  const double sigma = GENERATE(0.01, 0.07, 0.3, 30.0);
  const auto steps = GENERATE(std::int64_t{1}, 60, 100, 1060);
  const auto adjacency = GENERATE(Adjacency::zero_out, Adjacency::replace_one);
  const Setting setting{Shuffle{1005, 10, true}, adjacency, sigma, steps, 1e-12};
  INFO(setting.text());
  const double bound = *epsilon_lower_bound(setting.event(), adjacency, setting.delta);
  CHECK(bound > 0);
  CHECK(bound <= setting.epsilon());
}

TEST_CASE("extreme settings get a bound that no single step beats") {
  constexpr std::int64_t kHuge = kMaxDatasetSize;
  const Setting setting = GENERATE_COPY(
      Setting{Poisson{kHuge, 1}, Adjacency::add_remove, 0.1, kMaxSteps, 1e-30},
      Setting{Poisson{kHuge, kHuge - 1}, Adjacency::replace_one, 1e7, kMaxSteps, 1e-12},
      Setting{Poisson{100, 1}, Adjacency::zero_out, 1e-5, 1000, 1e-200},
      Setting{Poisson{100, 1}, Adjacency::add_remove, 1e-100, 10, 5e-324},
      Setting{FixedSize{10, 9}, Adjacency::zero_out, 1e300, kMaxSteps, 1e-310},
      Setting{TruncatedPoisson{kHuge, kHuge / 2, kHuge / 2}, Adjacency::replace_one, 1, 5, 1e-9},
      Setting{TruncatedPoisson{1000, 10, 1}, Adjacency::add_remove, 0.5, 100'000, 1e-9},
      Setting{BallsInBins{kHuge, 1}, Adjacency::add_remove, 0.2, kMaxSteps, 1e-20},
      Setting{BallsInBins{2, 1}, Adjacency::replace_one, 0.01, kMaxSteps, 0.999},
      Setting{Shuffle{kHuge, 1}, Adjacency::replace_one, 1e-3, kMaxSteps, 1e-300});
  INFO(setting.text());
  const double epsilon = setting.epsilon();
  Setting one_step = setting;
  one_step.steps = 1;
  const Setting unamplified{Poisson{1, 1}, Adjacency::replace_one, setting.sigma, setting.steps,
                            setting.delta};
  CHECK(std::isfinite(epsilon));
  CHECK(epsilon > 0);
  CHECK(epsilon >= one_step.epsilon());
  CHECK(epsilon <= unamplified.epsilon());
  CHECK(epsilon_lower_bound(setting.event(), setting.adjacency, setting.delta).value_or(0) <=
        epsilon);
}

}  // namespace
}  // namespace shoal
