#include "src/clipping/backends/cpu/kernels/cells.h"

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>
#include <random>
#include <vector>

#include "tests/kernels/vector_targets.h"

namespace shoal::clipping {
namespace {

// One unit's four gates from the input, its four from the state, its state and its memory.
using Unit = std::array<double, 10>;

// The next state and memory.
std::array<double, 2> advanced(Cell cell, const Unit& unit) {
  const auto sum = [&](int gate) { return unit[gate] + unit[4 + gate]; };
  const auto gate = [&](int number) { return 1 / (1 + std::exp(-sum(number))); };
  if (cell == Cell::lstm) {
    const double memory = gate(1) * unit[9] + gate(0) * std::tanh(sum(2));
    return {gate(3) * std::tanh(memory), memory};
  }
  if (cell == Cell::gru) {
    return {std::lerp(std::tanh(unit[2] + gate(0) * unit[6]), unit[8], gate(1)), unit[9]};
  }
  return {cell == Cell::tanh ? std::tanh(sum(0)) : std::max(sum(0), 0.0), unit[9]};
}

// Of 3 * state + 2 * memory, by differences.
double slope_by(Cell cell, Unit unit, std::int64_t part) {
  constexpr double kStep = 1e-7;
  const auto before = advanced(cell, unit);
  unit[part] += kStep;
  const auto after = advanced(cell, unit);
  return (3 * (after[0] - before[0]) + 2 * (after[1] - before[1])) / kStep;
}

}  // namespace

TEST_CASE("each cell and its gradients match the formulas in double") {
  const testing::ForcedTarget target(GENERATE(from_range(testing::vector_targets())));
  const Cell cell = GENERATE(Cell::relu, Cell::tanh, Cell::gru, Cell::lstm);
  constexpr std::int64_t kWidth = 23;
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 2);
  std::vector<float> given(10 * kWidth);
  for (float& value : given) {
    value = normal(random);
  }
  std::vector<float> values = given;
  std::vector<float> kept(kWidth);
  const CellStep step{cell, kWidth, values.data(), kept.data()};
  run_cell(step, &values[4 * kWidth], &values[8 * kWidth], &values[9 * kWidth]);

  std::vector<float> slopes(10 * kWidth, 2);
  const std::vector<float> of_output(kWidth, 1);
  run_cell_backwards(step, &given[8 * kWidth],
                     {of_output.data(), &slopes[8 * kWidth], &slopes[9 * kWidth], slopes.data(),
                      &slopes[4 * kWidth]});
  std::int64_t wrong = 0;
  for (std::int64_t i = 0; i < kWidth; ++i) {
    Unit unit{};
    for (std::int64_t part = 0; part < 10; ++part) {
      unit[part] = given[part * kWidth + i];
    }
    const auto compare = [&](const std::vector<float>& found, std::int64_t part, double expected) {
      wrong += std::abs(found[part * kWidth + i] - expected) < 1e-5 ? 0 : 1;
    };
    for (const std::int64_t part : {8, 9}) {
      compare(values, part, advanced(cell, unit)[part - 8]);
      compare(slopes, part, slope_by(cell, unit, part));
    }
    for (std::int64_t gate = 0; gate < gates_of(cell); ++gate) {
      compare(slopes, gate, slope_by(cell, unit, gate));
      compare(slopes, cell == Cell::gru ? 4 + gate : gate, slope_by(cell, unit, 4 + gate));
    }
  }
  CAPTURE(target.name(), cell);
  CHECK(wrong == 0);
}

}  // namespace shoal::clipping
