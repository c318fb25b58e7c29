#pragma once

#include <boost/multiprecision/cpp_int.hpp>

namespace shoal::detail {

// Boost's floating-point types fix their precision at compile time, and promise no bound on the
// errors of their functions. Its integers are exact and have no limit.
using BigInteger = boost::multiprecision::number<boost::multiprecision::cpp_int_backend<>,
                                                 boost::multiprecision::et_off>;

// A real number between low / 2^bits and high / 2^bits. Every operation rounds outwards, so its
// result holds the true one. The operands must have the same `bits`.
struct Interval {
  BigInteger low;
  BigInteger high;
  int bits = 0;

  // Around numerator / denominator, with a positive denominator.
  static Interval ratio(const BigInteger& numerator, const BigInteger& denominator, int bits);
  // Around value * 2^exponent.
  static Interval of(double value, int exponent, int bits);

  Interval operator-() const { return {-high, -low, bits}; }
  Interval operator+(const Interval& other) const;
  Interval operator*(const Interval& other) const;
  Interval operator*(int positive) const { return {low * positive, high * positive, bits}; }
  Interval operator/(int positive) const;
};

// Of a number that is known not to be negative.
Interval square_root(const Interval& x);
// Both for |x| <= 1/2.
Interval arctangent(const Interval& x);
Interval hyperbolic_arctangent(const Interval& x);
// Both for |x| <= 1.
Interval cosine(const Interval& x);
Interval sine(const Interval& x);

// The integers nearest to the two ends.
std::pair<BigInteger, BigInteger> nearest_integers(const Interval& x);

}  // namespace shoal::detail
