#include "privacy/accounting/correlated.h"

#include <Eigen/Dense>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <fstream>
#include <map>
#include <sstream>

#include "shoal/privacy/plan.h"
#include "tests/support/paths.h"

namespace shoal {
namespace correlated_tests {

using Catch::Matchers::WithinRel;
using detail::Filter;
using Row = std::map<std::string, std::string>;

std::vector<Row> reference_rows() {
  std::ifstream file(testing::data_file("correlated.csv"));
  std::string header;
  std::getline(file, header);
  std::vector<Row> rows;
  for (std::string line; std::getline(file, line);) {
    std::istringstream names(header);
    std::istringstream cells(line);
    Row& row = rows.emplace_back();
    for (std::string name; std::getline(names, name, ',');) {
      std::getline(cells, row[name], ',');
    }
  }
  REQUIRE(rows.size() == 26);
  return rows;
}

// C, by inverting the filter's matrix. The filter starts afresh at each step in `resumes`, a mask.
Eigen::MatrixXd dense_strategy(const Filter& filter, int steps, unsigned resumes = 0) {
  Eigen::MatrixXd inverse = Eigen::MatrixXd::Zero(steps, steps);
  for (int step = 0, start = 0; step < steps; ++step) {
    start = step < 32 && (resumes >> step & 1) != 0 ? step : start;
    for (int lag = 0; lag < std::ssize(filter.weights()) && step - lag >= start; ++lag) {
      inverse(step, step - lag) = filter.weights()[lag];
    }
  }
  return inverse.inverse();
}

// The columns of a record's steps.
Eigen::MatrixXd columns_of(const Eigen::MatrixXd& strategy, int first, int period) {
  Eigen::MatrixXd columns(strategy.rows(), (strategy.cols() - first + period - 1) / period);
  for (int i = 0; i < columns.cols(); ++i) {
    columns.col(i) = strategy.col(first + i * period);
  }
  return columns;
}

TEST_CASE("correlated noise matches every row of its reference table") {
  for (const Row& row : reference_rows()) {
    const auto whole = [&](const char* name) { return std::stoll(row.at(name)); };
    const auto real = [&](const char* name) { return std::stod(row.at(name)); };
    const detail::Correlation correlation{whole("bands"), real("strength"), whole("separation")};
    const Plan plan(parse_sampling(row.at("sampler"), whole("dataset_size"), whole("batch_size"),
                                   {}, whole("drop_last") == 1),
                    {.delta = real("delta"),
                     .steps = whole("steps"),
                     .noise_multiplier = real("noise_multiplier"),
                     .adjacency = parse_adjacency(row.at("adjacency")),
                     .noise = correlation.as_setting()});
    INFO(plan.to_json());
    CHECK(plan.epsilon() >= real("epsilon") * 0.9995);
    CHECK(plan.epsilon() <= real("epsilon") * 1.005);
    CHECK_THAT(plan.noise_rmse(), WithinRel(real("rmse"), 1e-6));

    const Filter filter = correlation.filter();
    CHECK_THAT(row.at("sampler") == "shuffle"
                   ? filter.shift_in_one_order(plan.steps(), correlation.period)
                   : filter.shift_of_each_use(correlation.period),
               WithinRel(real("sensitivity"), 1e-8));
    std::istringstream weights(row.at("first_weights"));
    std::size_t lag = 0;
    for (double weight = 0; weights >> weight; ++lag) {
      CHECK_THAT(filter.weights().at(lag), WithinRel(weight, 1e-5));
    }
  }
}

TEST_CASE("no place in the order, no signs and no resumes shift the output more than is charged") {
  const Filter filter(GENERATE(2, 4, 16), GENERATE(0.3, 0.95));
  const int period = GENERATE(1, 2, 3);
  constexpr int kSteps = 7;
  double most = 0;
  double most_of_each_use = 0;
  for (unsigned resumes = 0; resumes < 1U << kSteps; resumes += 2) {
    for (int first = 0; first < period; ++first) {
      const Eigen::MatrixXd columns =
          columns_of(dense_strategy(filter, kSteps, resumes), first, period);
      const Eigen::MatrixXd gram = columns.transpose() * columns;
      // This bounds the shift for any gradients in any dimension.
      most = std::max(most, std::sqrt(gram.cwiseAbs().sum()));
      most_of_each_use = std::max(most_of_each_use, std::sqrt(gram.operatorNorm()));
    }
  }
  CHECK_THAT(filter.shift_in_one_order(kSteps, period), WithinRel(most, 1e-12));
  CHECK(filter.shift_of_each_use(period) >= most_of_each_use);
}

TEST_CASE("in a long run, the bound for each use is all but reached") {
  const Filter filter(3, 0.5);
  const Eigen::MatrixXd columns = columns_of(dense_strategy(filter, 60), 0, 3);
  CHECK_THAT(filter.shift_of_each_use(3),
             WithinRel(std::sqrt((columns.transpose() * columns).operatorNorm()), 0.01));
}

TEST_CASE("the overlaps bound the products of any two columns") {
  const Filter filter(GENERATE(1, 2, 5), 0.8);
  const Eigen::MatrixXd strategy = dense_strategy(filter, 12);
  const Eigen::MatrixXd gram = strategy.transpose() * strategy;
  const std::vector<double> overlaps = filter.overlaps(12);
  for (int apart = 0; apart < 12; ++apart) {
    CHECK_THAT(overlaps[apart], Catch::Matchers::WithinAbs(gram.diagonal(apart).maxCoeff(), 1e-12));
  }
}

TEST_CASE("the error is that of the noise which momentum leaves in the weights") {
  const Filter filter(4, 0.7);
  const double momentum = GENERATE(0.0, 0.1, 0.9);
  constexpr int kSteps = 30;
  const Eigen::MatrixXd noise = dense_strategy(filter, kSteps).inverse();
  Eigen::RowVectorXd velocity = Eigen::RowVectorXd::Zero(kSteps);
  Eigen::RowVectorXd weights = velocity;
  double sum = 0;
  for (int step = 0; step < kSteps; ++step) {
    velocity = momentum * velocity + (1 - momentum) * noise.row(step);
    weights += velocity;
    sum += weights.squaredNorm();
  }
  CHECK_THAT(filter.error(kSteps, momentum), WithinRel(std::sqrt(sum / kSteps), 1e-8));
}

TEST_CASE("the chosen noise has the least error that the reference search found") {
  const auto [sampling, epsilon, error] = GENERATE(table<Sampling, double, double>({
      {Shuffle{60'000, 1024}, 1, 43.9},
      {Shuffle{60'000, 1024}, 8, 7.1},
      {Poisson{60'000, 1024}, 3, 13.2},
  }));
  const Plan plan(sampling,
                  {.delta = 1e-5, .epochs = 10, .epsilon = epsilon, .noise = Correlated{}});
  CHECK_THAT(plan.noise_rmse(), Catch::Matchers::WithinAbs(error, 0.051));
  CHECK((plan.epsilon() <= epsilon && plan.epsilon() > 0.999 * epsilon));
  CHECK(Plan::from_json(plan.to_json()).noise() == plan.noise());
}

}  // namespace correlated_tests
}  // namespace shoal
