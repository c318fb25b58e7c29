#include "privacy/noise/exact_move.h"

#include <cmath>
#include <optional>

#include "privacy/noise/interval.h"

namespace shoal::detail {
namespace {

// A real number between digits / 2^length and (digits + 1) / 2^length.
struct Uniform {
  BigInteger digits;
  int length;

  void append(std::uint32_t word) {
    digits = (digits << 32) + word;
    length += 32;
  }
};

Interval true_radius(const Uniform& uniform, int bits) {
  // U = m / 2^halvings, with m between 1/2 and 1, and -ln m = 2 atanh((1 - m) / (1 + m)).
  const int width = static_cast<int>(msb(uniform.digits)) + 1;
  const BigInteger one = BigInteger(1) << width;
  const auto s_at = [&](const BigInteger& m) { return Interval::ratio(one - m, one + m, bits); };
  const Interval s{s_at(uniform.digits + 1).low, s_at(uniform.digits).high, bits};
  const Interval half_log2 = hyperbolic_arctangent(Interval::ratio(1, 3, bits));
  return square_root((half_log2 * (uniform.length - width) + hyperbolic_arctangent(s)) * 4);
}

// `mirrors` are the two bits that direction_of() describes.
Interval true_direction(const Uniform& uniform, std::uint32_t mirrors, bool takes_y, int bits) {
  const BigInteger half = BigInteger(1) << (uniform.length - 1);
  const Interval centred{Interval::ratio(uniform.digits - half, half, bits).low,
                         Interval::ratio(uniform.digits + 1 - half, half, bits).high, bits};
  const Interval quarter_pi =
      arctangent(Interval::ratio(1, 2, bits)) + arctangent(Interval::ratio(1, 3, bits));
  const Interval angle = centred * quarter_pi;
  if (takes_y != ((mirrors & 2) != 0)) {
    return sine(angle);
  }
  return (mirrors & 1) != 0 ? -cosine(angle) : cosine(angle);
}

// From the first `count` words. Empty if they leave it without a bound.
std::optional<Interval> true_normal(const EndlessWords& words, int lag, int count, bool takes_y,
                                    int bits) {
  const PairWords first = words(lag, 0);
  Uniform for_radius{first.radius >> 1, 31};
  Uniform for_angle{first.angle >> 2, 30};
  for (int index = 1; index < count; ++index) {
    const PairWords next = words(lag, index);
    for_radius.append(next.radius);
    for_angle.append(next.angle);
  }
  if (for_radius.digits == 0) {
    return {};
  }
  return true_radius(for_radius, bits) * true_direction(for_angle, first.angle & 3, takes_y, bits);
}

std::optional<double> move_from_words(double rest, bool takes_y, const EndlessWords& words,
                                      const NoiseScales& scales, int count) {
  const int bits = 32 * (count + 1);
  const Interval stddev = Interval::of(scales.stddev_in_grid_units, 0, bits);
  Interval sum = Interval::of(rest, -std::ilogb(scales.grid), bits);
  for (int lag = 0; lag < scales.terms; ++lag) {
    const std::optional<Interval> normal = true_normal(words, lag, count, takes_y, bits);
    if (!normal) {
      return {};
    }
    sum = sum + stddev * Interval::of(scales.weights[lag], 0, bits) * *normal;
  }
  const auto [low, high] = nearest_integers(sum);
  return low == high ? std::optional(low.convert_to<double>()) : std::nullopt;
}

}  // namespace

double exact_move(double rest, bool takes_y, const EndlessWords& words, const NoiseScales& scales) {
  for (int count = 4;; count *= 2) {
    if (const auto move = move_from_words(rest, takes_y, words, scales, count)) {
      return *move;
    }
  }
}

}  // namespace shoal::detail
