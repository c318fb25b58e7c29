#pragma once

#include <cmath>
#include <cstdint>

#include "privacy/noise/gaussian_core.h"

// Which point of the grid a value and its true noise are nearest to, where an estimate can tell.
namespace shoal::detail {

// A NoiseRequest's numbers.
struct NoiseScales {
  // A power of two.
  double grid = 1;
  double inverse_grid = 1;
  double stddev_in_grid_units = 0;
  double scale = 1;
  // One for each lag, from 0.
  const double* weights = nullptr;
  int terms = 0;
};

// The same, for arithmetic in the sum's own type.
template <typename Real>
struct Grid {
  SHOAL_HOST_DEVICE explicit Grid(const NoiseScales& scales)
      : scale(static_cast<Real>(scales.scale)) {
    if (sizeof(Real) == sizeof(double) || (scales.grid >= 0x1p-100 && scales.grid <= 0x1p100)) {
      spacing = static_cast<Real>(scales.grid);
      inverse = static_cast<Real>(scales.inverse_grid);
      doubt = 0;
    }
  }

  Real scale;
  Real spacing = 1;
  Real inverse = 1;
  // Where float cannot hold the grid, this leaves every value to the attempt in double.
  float doubt = 1;
};

// A value, as exactly a point of the grid plus at most half its spacing. The noise meets only the
// rest, so a large value loses nothing.
template <typename Real>
struct Split {
  Real whole;
  Real rest;
};

template <typename Real>
SHOAL_HOST_DEVICE Split<Real> split(Real value, const Grid<Real>& grid) {
  constexpr auto kAllWhole = static_cast<Real>(WordOf<Real>{1} << Precision<Real>::kMantissaBits);
  const Real points = value * grid.inverse;
  const Real whole = std::rint(points) * grid.spacing;
  const bool has_rest = std::fabs(points) < kAllWhole;
  return {has_rest ? whole : value, has_rest ? value - whole : 0};
}

// How many points the noise moves a value's whole part.
template <typename Real>
struct Move {
  Real points;
  bool is_certain;
};

// All in grid units.
template <typename Real>
SHOAL_HOST_DEVICE Move<Real> move_of(Real rest, Real noise, Real error) {
  // For the rounding of the rest, its share of the addition's, and underflow.
  constexpr Real kReach = static_cast<Real>(0.5) - 2 * Precision<Real>::kRoundoff;
  const Real sum = rest + noise;
  const Real points = std::rint(sum);
  return {points, std::fabs(sum - points) + error < kReach};
}

// A function of the grid point alone, and the same one whether `Work` is float or double. Adding 0
// turns -0 into +0, whose sign would lie below the grid.
template <typename Real, typename Work>
SHOAL_HOST_DEVICE Real released(Work whole, Work points, const Grid<Work>& grid) {
  return static_cast<Real>(whole + points * grid.spacing + 0) * static_cast<Real>(grid.scale);
}

// The noisy value, or else the value as it was.
template <typename Real>
struct Attempt {
  Real value;
  bool is_done;
};

template <typename Real>
SHOAL_HOST_DEVICE Attempt<Real> attempt_in_float(Real value, float noise, float error,
                                                 const Grid<Real>& grid) {
  // GCC 12 would keep const structs in memory, and not vectorise the caller's loop.
  Split<Real> parts = split(value, grid);
  Move<float> move =
      move_of(static_cast<float>(parts.rest * grid.inverse), noise, error + grid.doubt);
  const Real result = released<Real, Real>(parts.whole, move.points, grid);
  return {move.is_certain ? result : value, move.is_certain};
}

// Thirty-two bits of each of the two uniform reals of a pair.
struct PairWords {
  std::uint32_t radius;
  std::uint32_t angle;
};

// `words(lag, 0)` gives the leading words of a term, and `words(lag, 1)` those that follow.
template <typename Words>
SHOAL_HOST_DEVICE NoisePair<double> noise_in_double(const Words& words, const NoiseScales& scales) {
  NoisePair<double> noise;
  for (int lag = scales.terms - 1; lag >= 0; --lag) {
    const PairWords first = words(lag, 0);
    const PairWords next = words(lag, 1);
    const std::uint64_t radius = (std::uint64_t{first.radius >> 1} << 32 | next.radius) << 1;
    const std::uint64_t angle =
        (std::uint64_t{first.angle >> 2} << 32 | next.angle) << 2 | (first.angle & 3);
    noise = with_term(noise, scales.stddev_in_grid_units * scales.weights[lag], lag,
                      radius_of<double>(radius), direction_of<double>(angle));
  }
  return noise;
}

// `takes_y` says which of its pair's coordinates the value gets.
template <typename Real, typename Words>
SHOAL_HOST_DEVICE Attempt<Real> attempt_in_double(Real value, bool takes_y, const Words& words,
                                                  const NoiseScales& scales) {
  const Grid<double> grid(scales);
  const Split<double> parts = split<double>(value, grid);
  const NoisePair<double> noise = noise_in_double(words, scales);
  const Move<double> move =
      move_of(parts.rest * grid.inverse, takes_y ? noise.y : noise.x, noise.error);
  return {move.is_certain ? released<Real>(parts.whole, move.points, grid) : value,
          move.is_certain};
}

}  // namespace shoal::detail
