#include "privacy/noise/interval.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace shoal::detail {
namespace {

BigInteger power_of_two(int exponent) {
  return BigInteger(1) << exponent;
}

BigInteger divided_down(const BigInteger& number, const BigInteger& positive) {
  return (number < 0 ? number - positive + 1 : number) / positive;
}

Interval divided_outwards(const BigInteger& low, const BigInteger& high, const BigInteger& positive,
                          int bits) {
  return {divided_down(low, positive), -divided_down(-high, positive), bits};
}

// Sums next(0), next(1), ..., whose true values fall by at least half each time. So the terms that
// are left out come to no more than the last one that was added.
template <typename Next>
Interval series(int bits, Next next) {
  constexpr int kNegligible = 4;
  Interval sum{.bits = bits};
  for (int index = 0;; ++index) {
    const Interval term = next(index);
    sum = sum + term;
    if (std::max(-term.low, term.high) <= kNegligible) {
      return sum + Interval{-kNegligible, kNegligible, bits};
    }
  }
}

// x + x * factor / 3 + x * factor^2 / 5 + ...
Interval odd_series(const Interval& x, const Interval& factor) {
  return series(x.bits, [&, power = x](int index) mutable {
    power = index == 0 ? power : power * factor;
    return power / (2 * index + 1);
  });
}

// x^p / p! - x^(p + 2) / (p + 2)! + ..., given its first term.
Interval factorial_series(const Interval& x, const Interval& first, int first_power) {
  return series(x.bits, [&, term = first, factor = -(x * x)](int index) mutable {
    const int power = first_power + 2 * index;
    return term = index == 0 ? term : term * factor / (power - 1) / power;
  });
}

}  // namespace

Interval Interval::ratio(const BigInteger& numerator, const BigInteger& denominator, int bits) {
  const BigInteger scaled = numerator * power_of_two(bits);
  return divided_outwards(scaled, scaled, denominator, bits);
}

Interval Interval::of(double value, int exponent, int bits) {
  constexpr int kDigits = 53;
  int own_exponent = 0;
  const auto digits =
      static_cast<std::int64_t>(std::ldexp(std::frexp(value, &own_exponent), kDigits));
  exponent += own_exponent - kDigits;
  return ratio(digits * power_of_two(std::max(exponent, 0)), power_of_two(std::max(-exponent, 0)),
               bits);
}

Interval Interval::operator+(const Interval& other) const {
  return {low + other.low, high + other.high, bits};
}

Interval Interval::operator*(const Interval& other) const {
  const auto [least, most] =
      std::minmax({low * other.low, low * other.high, high * other.low, high * other.high});
  return divided_outwards(least, most, power_of_two(bits), bits);
}

Interval Interval::operator/(int positive) const {
  return divided_outwards(low, high, positive, bits);
}

Interval square_root(const Interval& x) {
  const auto root_down = [&](const BigInteger& end) {
    return sqrt(std::max<BigInteger>(end, 0) << x.bits);
  };
  return {root_down(x.low), root_down(x.high) + 1, x.bits};
}

Interval arctangent(const Interval& x) {
  return odd_series(x, -(x * x));
}

Interval hyperbolic_arctangent(const Interval& x) {
  return odd_series(x, x * x);
}

Interval cosine(const Interval& x) {
  return factorial_series(x, Interval::ratio(1, 1, x.bits), 0);
}

Interval sine(const Interval& x) {
  return factorial_series(x, x, 1);
}

std::pair<BigInteger, BigInteger> nearest_integers(const Interval& x) {
  const BigInteger one = power_of_two(x.bits);
  return {divided_down(x.low + one / 2, one), divided_down(x.high + one / 2, one)};
}

}  // namespace shoal::detail
