#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

// From key stream to noisy value, for the CPU and the GPU alike. Nothing here branches or calls the
// maths library for more than a square root, so the CPU's loops over it vectorise.
#ifdef __CUDACC__
#define SHOAL_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define SHOAL_HOST_DEVICE [[gnu::always_inline]] inline
#endif

namespace shoal::detail {

// The stream and the noise are cut into tiles. Words i and i + kHalfTile of a tile give its values
// i and i + kHalfTile, so that vector code never has to move anything between lanes.
inline constexpr int kWordsPerBlock = 8;
inline constexpr int kTile = 1024;
inline constexpr int kHalfTile = kTile / 2;

// A NoiseRequest's numbers, with the grid as the unit.
struct NoiseScales {
  double inverse_grid = 1;
  double stddev_in_grid_units = 0;
  double scaled_grid = 1;
};

struct Point {
  double x;
  double y;
};

// A number in (0, 1], as (1 - s) / (1 + s) / 2^halvings with |s| < 0.172.
struct ReducedUniform {
  double halvings;
  double s;
};

namespace core {

inline constexpr std::uint64_t kMantissa = (std::uint64_t{1} << 52) - 1;

template <typename To, typename From>
SHOAL_HOST_DEVICE To cast_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// 2^exponent * (1 + mantissa / 2^52). Before AVX-512, vectors cannot convert 64-bit integers.
SHOAL_HOST_DEVICE double make_double(int exponent, std::uint64_t mantissa) {
  return cast_bits<double>(static_cast<std::uint64_t>(1023 + exponent) << 52 | mantissa);
}

// first + x * (second + x * (...))
template <typename... Rest>
SHOAL_HOST_DEVICE double polynomial([[maybe_unused]] double x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + x * polynomial(x, rest...);
  }
}

SHOAL_HOST_DEVICE ReducedUniform reduce(double uniform) {
  constexpr std::uint64_t kOne = 0x3FF0000000000000;
  constexpr std::uint64_t kRootOfHalf = 0x3FE6A09E667F3BCD;
  // uniform = m / 2^halvings, with m between the roots of 1/2 and 2.
  const std::uint64_t shifted = cast_bits<std::uint64_t>(uniform) + (kOne - kRootOfHalf);
  const auto m = cast_bits<double>((shifted & kMantissa) + kRootOfHalf);
  return {(0x1p52 + 1023) - make_double(52, shifted >> 52), (1 - m) / (1 + m)};
}

// (cos, sin) of an angle within pi/4 of 0, by their Taylor series, to double precision.
SHOAL_HOST_DEVICE Point on_circle(double angle) {
  const double square = angle * angle;
  return {polynomial(square, 1.0, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800,
                     1.0 / 479001600, -1.0 / 87178291200, 1.0 / 20922789888000),
          angle * polynomial(square, 1.0, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880,
                             -1.0 / 39916800, 1.0 / 6227020800, -1.0 / 1307674368000)};
}

}  // namespace core

// Box-Muller turns two words into two normal values. The radius takes 74 bits: all of `first`, and
// bits 52 to 61 of `second`. So it reaches 10.19, where 53 bits would stop at 8.6.
SHOAL_HOST_DEVICE ReducedUniform uniform_for_radius(std::uint64_t first, std::uint64_t second) {
  const std::uint64_t low_bits = (first & 0xFFF) | (second >> 40 & 0x3FF000);
  const double high = core::make_double(0, first >> 12) - 1;
  const double low = core::make_double(-22, low_bits) - (0x1p-22 - 0x1p-75);
  return core::reduce(high + low);
}

// The root of -2 ln(u) = 2 ln(2) halvings + 4 atanh(s), by its Taylor series, to double precision.
SHOAL_HOST_DEVICE double gaussian_radius(ReducedUniform u) {
  constexpr double kLog2 = 0.6931471805599453;
  return sqrt(2 * kLog2 * u.halvings + u.s * core::polynomial(u.s * u.s, 4.0, 4.0 / 3, 4.0 / 5,
                                                              4.0 / 7, 4.0 / 9, 4.0 / 11, 4.0 / 13,
                                                              4.0 / 15, 4.0 / 17, 4.0 / 19));
}

// The direction takes the other 54 bits of `second`: 52 for an angle in a quarter of the circle,
// and the top two for the mirror images that cover the other three.
SHOAL_HOST_DEVICE Point uniform_direction(std::uint64_t second) {
  constexpr double kQuarterTurn = 1.5707963267948966;
  constexpr std::uint64_t kSign = std::uint64_t{1} << 63;
  const Point point =
      core::on_circle((core::make_double(0, second & core::kMantissa) - 1.5) * kQuarterTurn);
  const std::uint64_t x = core::cast_bits<std::uint64_t>(point.x) ^ (second & kSign);
  const auto y = core::cast_bits<std::uint64_t>(point.y);
  const std::uint64_t exchange = (x ^ y) & (0 - (second >> 62 & 1));
  return {core::cast_bits<double>(x ^ exchange), core::cast_bits<double>(y ^ exchange)};
}

// Two independent normal values of the given deviation.
SHOAL_HOST_DEVICE Point gaussian_pair(std::uint64_t first, std::uint64_t second, double stddev) {
  const double radius = stddev * gaussian_radius(uniform_for_radius(first, second));
  const Point direction = uniform_direction(second);
  return {radius * direction.x, radius * direction.y};
}

// `noise` is in grid units. Adding 0 turns -0 into +0, whose sign would lie below the grid.
SHOAL_HOST_DEVICE double noisy_value(double value, double noise, const NoiseScales& scales) {
  return rint(value * scales.inverse_grid + noise) * scales.scaled_grid + 0.0;
}

}  // namespace shoal::detail
