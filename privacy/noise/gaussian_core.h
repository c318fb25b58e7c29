#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "privacy/base/host_device.h"

// Box-Muller on the leading bits of two uniform reals, with a bound on its distance from the true
// transform of the whole reals. docs/randomness.md derives the bound, and `make check-noise` tries
// it on every input in float. Nothing here branches, so the CPU's loops over it vectorise.
namespace shoal::detail {

template <typename Real>
struct Precision;

template <>
struct Precision<float> {
  using Word = std::uint32_t;
  using Signed = std::int32_t;
  static constexpr int kMantissaBits = 23;
  static constexpr int kSeriesTerms = 5;
  static constexpr float kRoundoff = 0x1p-24F;
};

template <>
struct Precision<double> {
  using Word = std::uint64_t;
  using Signed = std::int64_t;
  static constexpr int kMantissaBits = 52;
  static constexpr int kSeriesTerms = 10;
  static constexpr double kRoundoff = 0x1p-53;
};

template <typename Real>
using WordOf = typename Precision<Real>::Word;

// The errors of the two elementary functions, in units of kRoundoff.
inline constexpr int kRadiusRoundings = 6;
inline constexpr int kDirectionRoundings = 5;

// The true radius is within slack + kRadiusRoundings * kRoundoff * value of `value`.
template <typename Real>
struct Radius {
  Real value;
  Real slack;
};

template <typename Real>
struct Point {
  Real x;
  Real y;
};

namespace core {

template <typename To, typename From>
SHOAL_HOST_DEVICE To cast_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

template <int N>
inline constexpr double kFactorial = N * kFactorial<N - 1>;
template <>
inline constexpr double kFactorial<0> = 1;

// 4 atanh(s) / s = 4 + 4 s^2 / 3 + 4 s^4 / 5 + ...
template <typename Real, int Term = 0>
SHOAL_HOST_DEVICE Real log_series([[maybe_unused]] Real square) {
  constexpr auto kCoefficient = static_cast<Real>(4.0 / (2 * Term + 1));
  if constexpr (Term + 1 == Precision<Real>::kSeriesTerms) {
    return kCoefficient;
  } else {
    return kCoefficient + square * log_series<Real, Term + 1>(square);
  }
}

// cos(x) from power 0, and sin(x) / x from power 1.
template <typename Real, int Power>
SHOAL_HOST_DEVICE Real circle_series([[maybe_unused]] Real square) {
  constexpr auto kCoefficient = static_cast<Real>(1 / kFactorial<Power>);
  if constexpr (Power / 2 + 1 == Precision<Real>::kSeriesTerms) {
    return kCoefficient;
  } else {
    return kCoefficient - square * circle_series<Real, Power + 2>(square);
  }
}

}  // namespace core

// The leading bits of U: all of `word` but the lowest, as vectors convert only signed integers.
template <typename Real>
SHOAL_HOST_DEVICE Real leading_part(WordOf<Real> word) {
  return static_cast<Real>(static_cast<typename Precision<Real>::Signed>(word >> 1));
}

// U, as (1 - s) / (1 + s) / 2^halvings with |s| < 0.172.
template <typename Real>
struct Reduced {
  Real halvings;
  Real s;
};

template <typename Real>
SHOAL_HOST_DEVICE Reduced<Real> reduced(WordOf<Real> word) {
  using Word = WordOf<Real>;
  using Signed = typename Precision<Real>::Signed;
  constexpr int kShift = Precision<Real>::kMantissaBits;
  constexpr int kLeadingBits = 8 * sizeof(Word) - 1;
  const auto one = core::cast_bits<Word>(Real{1});
  const auto root_of_half = core::cast_bits<Word>(static_cast<Real>(0.70710678118654752440));
  // U = m / 2^halvings, with m between the roots of 1/2 and 2.
  const Word shifted = core::cast_bits<Word>(leading_part<Real>(word)) + (one - root_of_half);
  const auto m = core::cast_bits<Real>((shifted & ((Word{1} << kShift) - 1)) + root_of_half);
  const auto halvings = static_cast<Signed>(kLeadingBits + (one >> kShift) - (shifted >> kShift));
  return {static_cast<Real>(halvings), (1 - m) / (1 + m)};
}

// The root of -2 ln U.
template <typename Real>
SHOAL_HOST_DEVICE Real radius_value(Reduced<Real> u) {
  constexpr auto kTwoLog2 = static_cast<Real>(1.3862943611198906188);
  return std::sqrt(kTwoLog2 * u.halvings + u.s * core::log_series(u.s * u.s));
}

// If U's leading bits are all 0, the radius has no bound, and neither has the slack.
template <typename Real>
SHOAL_HOST_DEVICE Radius<Real> with_slack(Real value, WordOf<Real> word) {
  constexpr auto kTwoAndMargin = static_cast<Real>(2.1);
  constexpr Real kForRounding = kTwoAndMargin * Precision<Real>::kRoundoff;
  const Real leading = leading_part<Real>(word);
  return {value, (kForRounding * leading + kTwoAndMargin) / (leading * value)};
}

template <typename Real>
SHOAL_HOST_DEVICE Radius<Real> radius_of(WordOf<Real> word) {
  return with_slack(radius_value(reduced<Real>(word)), word);
}

// The point at the angle (V - 1/2) pi / 2, where V begins with all bits of `word` but the lowest
// two. Those choose among the mirror images that cover the other three quarters of the circle.
// Each coordinate is within kDirectionRoundings * kRoundoff of the true one.
template <typename Real>
SHOAL_HOST_DEVICE Point<Real> direction_of(WordOf<Real> word) {
  using Word = WordOf<Real>;
  constexpr int kTop = 8 * sizeof(Word) - 1;
  constexpr Word kSign = Word{1} << kTop;
  constexpr auto kStep = static_cast<Real>(0.78539816339744830962 / static_cast<double>(kSign));
  const auto centred = static_cast<typename Precision<Real>::Signed>((word & ~Word{3}) ^ kSign);
  const Real angle = static_cast<Real>(centred) * kStep;
  const Real square = angle * angle;
  const Word x = core::cast_bits<Word>(core::circle_series<Real, 0>(square)) ^ (word << kTop);
  const auto y = core::cast_bits<Word>(angle * core::circle_series<Real, 1>(square));
  const Word exchange = (x ^ y) & (0 - (word >> 1 & 1));
  return {core::cast_bits<Real>(x ^ exchange), core::cast_bits<Real>(y ^ exchange)};
}

// A weighted sum of pairs of normal values. Each true coordinate is within `error` of it, and the
// bound leaves room for one more addition.
template <typename Real>
struct NoisePair {
  Real x = 0;
  Real y = 0;
  Real error = 0;
};

// Add the terms by falling `lag`, down to 0: each then passes through at most lag + 1 additions.
template <typename Real>
SHOAL_HOST_DEVICE NoisePair<Real> with_term(NoisePair<Real> sum, Real weight, int lag,
                                            Radius<Real> radius, Point<Real> direction) {
  // The weight's rounding, two products, the caller's addition, and a margin of one.
  constexpr int kOtherRoundings = 5;
  const int roundings = kRadiusRoundings + kDirectionRoundings + kOtherRoundings + lag + 1;
  const Real relative = static_cast<Real>(roundings) * Precision<Real>::kRoundoff;
  const Real length = weight * radius.value;
  return {sum.x + length * direction.x, sum.y + length * direction.y,
          sum.error + std::fabs(weight) * (radius.slack + relative * radius.value)};
}

}  // namespace shoal::detail
