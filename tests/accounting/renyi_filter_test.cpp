#include "privacy/accounting/renyi_filter.h"

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

#include "privacy/accounting/renyi_moments.h"
#include "privacy/accounting/step_loss.h"
#include "tests/accounting/settings.h"

using namespace shoal;
using namespace shoal::testing;
using accounting::RenyiFilter;
using accounting::Workload;
using Catch::Approx;

namespace {

double divergence_bound(const PrivacyEvent& event, Adjacency adjacency, double order) {
  return accounting::log_moment_of(Workload::of({event}, adjacency), order - 1) / (order - 1);
}

// Of a step that outputs N(first, sigma^2) or N(second, sigma^2) at `rate`, and else N(0, sigma^2).
double divergence_of_mixtures(double rate, double sigma, int first, int second, double order) {
  const double spacing = 0.05;
  long double sum = 0;
  for (int i = -1600; i <= 1600; ++i) {
    const auto density = [&](int mean) {
      const long double z = i * spacing;
      return (1 - rate) * std::exp(-z * z / 2) +
             rate * std::exp(-(z - mean / sigma) * (z - mean / sigma) / 2);
    };
    sum += density(second) * std::pow(density(first) / density(second), order);
  }
  return static_cast<double>(std::log(sum * spacing / std::sqrt(2 * std::numbers::pi))) /
         (order - 1);
}

// The largest divergence of an epoch of three bins, when the record's gradient is `first` or
// `second` times one unit vector.
double divergence_of_three_bins(double sigma, int first, int second, double order) {
  const double spacing = 0.5;
  std::vector<std::array<double, 3>> points;  // the weight, and the two likelihood ratios
  for (int i = -24; i <= 36; ++i) {
    const double z = i * spacing;
    const auto ratio = [&](int mean) { return std::exp(mean / sigma * (z - mean / sigma / 2)); };
    points.push_back({std::exp(-z * z / 2) * spacing / std::sqrt(2 * std::numbers::pi),
                      ratio(first), ratio(second)});
  }
  double sum = 0;
  for (const auto& a : points) {
    for (const auto& b : points) {
      for (const auto& c : points) {
        const double p = (a[1] + b[1] + c[1]) / 3;
        const double q = (a[2] + b[2] + c[2]) / 3;
        sum += a[0] * b[0] * c[0] * q * std::pow(p / q, order);
      }
    }
  }
  return std::log(sum) / (order - 1);
}

double divergence_on_grid(const accounting::StepLoss& loss, double order) {
  double sum = 0;
  for (const auto& [value, mass] :
       loss.on_grid(accounting::sinh_grid(-12, 12, 0, 0.01, 8000)).atoms) {
    sum += mass * std::exp((order - 1) * value);
  }
  return std::log(sum) / (order - 1);
}

// The accountant's epsilon at the least noise that a filter admits.
double spent_by_filling(double epsilon, Setting setting) {
  setting.delta = 1e-5;
  const RenyiFilter filter(epsilon, setting.delta, RenyiFilter::order_for(epsilon, setting.delta));
  double too_little = 0.1;
  double enough = 1e4;
  while (enough > too_little * 1.0002) {
    setting.sigma = std::sqrt(too_little * enough);
    const bool fits = filter.share_of(Workload::of({setting.event()}, setting.adjacency)) <= 1;
    (fits ? enough : too_little) = setting.sigma;
  }
  setting.sigma = enough;
  return setting.epsilon();
}

}  // namespace

TEST_CASE("Renyi divergences agree with dp-accounting 0.6.0") {
  struct Row {
    std::int64_t batch;
    double sigma;
    std::int64_t steps;
    double order;
    double divergence;
  };
  for (const auto& [batch, sigma, steps, order, divergence] :
       {Row{10, 1, 1000, 12, 978.0117180253621}, Row{1, 0.7, 20000, 4, 0.28084097304249117},
        Row{500, 8, 10, 40, 0.9223632547020835}, Row{50, 2, 300, 6.42, 0.7317650283034697}}) {
    const double bound =
        divergence_bound({Poisson{1000, batch}, {{sigma, steps}}}, Adjacency::zero_out, order);
    CHECK(bound == Approx(divergence).epsilon(1e-5));
  }
  // Its bound for sampling without replacement is a looser one.
  CHECK(divergence_bound({FixedSize{10000, 100}, {{2, 1000}}}, Adjacency::replace_one, 4) <
        1.1416065565370108);
  CHECK(divergence_bound({FixedSize{1000, 100}, {{6, 50}}}, Adjacency::replace_one, 16) <
        2.0362422291512017);
}

TEST_CASE("a step's Renyi bound covers every way in which a record can move the sum") {
  using Moves = std::vector<std::pair<int, int>>;
  struct Case {
    Sampling sampling;
    Adjacency adjacency;
    Moves moves;
    double slack;
  };
  // In a batch of fixed size, the sum moves by the record's gradient less the displaced one's.
  for (const auto& [sampling, adjacency, moves, slack] :
       {Case{Poisson{100, 5}, Adjacency::add_remove, {{1, 0}}, 1.001},
        Case{Poisson{100, 5}, Adjacency::replace_one, {{1, -1}, {1, 0}}, 1.001},
        Case{FixedSize{100, 5}, Adjacency::add_remove, {{2, 0}}, 1.001},
        Case{FixedSize{100, 5}, Adjacency::zero_out, {{2, 1}, {1, 0}}, 1.5},
        Case{FixedSize{100, 5}, Adjacency::replace_one, {{2, 0}, {1, -1}, {2, 1}}, 1.5}}) {
    for (const double sigma : {0.8, 2.0, 10.0}) {
      for (const double order : {1.3, 3.46, 9.0}) {
        double worst = 0;
        for (const auto& [first, second] : moves) {
          worst = std::max({worst, divergence_of_mixtures(0.05, sigma, first, second, order),
                            divergence_of_mixtures(0.05, sigma, second, first, order)});
        }
        const double bound = divergence_bound({sampling, {{sigma, 1}}}, adjacency, order);
        CAPTURE(name_of(sampling), name_of(adjacency), sigma, order);
        CHECK(bound >= worst * (1 - 1e-9));
        CHECK(bound <= worst * slack * (order < 2 && slack > 1.1 ? 2 : 1));
      }
    }
  }
}

TEST_CASE("the Renyi bound of a glued loss is that of the accountant's own distribution") {
  const auto loss = accounting::glued_loss({0.05, 3, 2, 0}, {0.05, 3, 2, 0});
  CHECK(divergence_bound({FixedSize{100, 5}, {{3, 1}}}, Adjacency::replace_one, 5.5) ==
        Approx(divergence_on_grid(loss, 5.5)).epsilon(1e-3));
}

TEST_CASE("the Renyi bound of balls in bins covers an epoch's divergence") {
  for (const double sigma : {0.8, 2.0, 6.0}) {
    for (const double order : {1.2, 2.0, 4.5}) {
      CAPTURE(sigma, order);
      const PrivacyEvent epoch{BallsInBins{30, 10}, {{sigma, 3}}};
      const double exact = std::max(divergence_of_three_bins(sigma, 1, 0, order),
                                    divergence_of_three_bins(sigma, 0, 1, order));
      CHECK(divergence_bound(epoch, Adjacency::zero_out, order) >= exact * (1 - 1e-9));
      CHECK(divergence_bound(epoch, Adjacency::zero_out, order) <= exact * 2.1);
      CHECK(divergence_bound(epoch, Adjacency::replace_one, order) >=
            divergence_of_three_bins(sigma, 1, -1, order) * (1 - 1e-9));
    }
  }
}

TEST_CASE("a Renyi bound follows truncation, schedules and epochs") {
  const auto bound = [](const Sampling& sampling, const std::vector<NoiseStage>& stages) {
    return divergence_bound({sampling, stages}, Adjacency::zero_out, 4);
  };
  const double poisson = bound(Poisson{1000, 50}, {{2, 100}});
  CHECK(bound(TruncatedPoisson{1000, 50, 200}, {{2, 100}}) == Approx(poisson).epsilon(1e-6));
  CHECK(bound(TruncatedPoisson{1000, 50, 52}, {{2, 100}}) > 1.2 * poisson);
  CHECK(bound(Shuffle{1000, 50}, {{2, 21}}) == Approx(2 * 4 / (2.0 * 2 * 2)));
  CHECK(std::isinf(bound(BallsInBins{1000, 50}, {{2, 5}, {0, 1}})));

  std::vector<NoiseStage> schedule;
  double one_by_one = 0;
  for (int step = 0; step < 300; ++step) {
    schedule.push_back({1.5 + step / 200.0, 1});
    one_by_one += bound(Poisson{1000, 50}, {schedule.back()});
  }
  CHECK(bound(Poisson{1000, 50}, schedule) >= one_by_one);
  CHECK(bound(Poisson{1000, 50}, schedule) <= one_by_one * 1.03);
}

TEST_CASE("what fills a Renyi filter costs no more than its epsilon") {
  for (const double epsilon : {1.0, 8.0}) {
    for (const Setting& setting : random_settings(7)) {
      CAPTURE(epsilon, setting.text());
      CHECK(spent_by_filling(epsilon, setting) <= epsilon);
    }
  }
}

// The table in docs/accounting.md.
TEST_CASE("training that fills a Renyi filter gets most of its epsilon") {
  struct Row {
    Sampling sampling;
    std::array<double, 3> spent;
  };
  for (const auto& [sampling, spent] : {Row{Poisson{60000, 600}, {0.89, 2.70, 7.20}},
                                        Row{FixedSize{60000, 600}, {0.89, 2.69, 7.24}},
                                        Row{Shuffle{60000, 600}, {0.89, 2.69, 7.22}},
                                        Row{BallsInBins{60000, 600}, {0.88, 2.61, 6.62}}}) {
    const Setting setting{sampling, default_adjacency(sampling), 0, 4000};
    CAPTURE(name_of(sampling));
    CHECK(spent_by_filling(1, setting) == Approx(spent[0]).margin(0.015));
    CHECK(spent_by_filling(3, setting) == Approx(spent[1]).margin(0.015));
    CHECK(spent_by_filling(8, setting) == Approx(spent[2]).margin(0.015));
  }
}

TEST_CASE("a Renyi filter has an order for any reasonable budget") {
  for (const double epsilon : {1e-4, 0.1, 3.0, 100.0, 1e6}) {
    for (const double delta : {1e-100, 1e-9, 1e-5, 0.5}) {
      CAPTURE(epsilon, delta);
      const RenyiFilter filter(epsilon, delta, RenyiFilter::order_for(epsilon, delta));
      const auto share_at = [&](double sigma) {
        return filter.share_of(
            Workload::of({{Poisson{9, 9}, {{sigma, 1}}}}, Adjacency::add_remove));
      };
      const double sigma = std::sqrt(share_at(1));
      CHECK(share_at(sigma) == Approx(1));
      CHECK(PrivacyCurve({{Poisson{9, 9}, {{sigma, 1}}}}, Adjacency::add_remove).epsilon(delta) <=
            epsilon);
    }
  }
}
