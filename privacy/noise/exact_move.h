#pragma once

#include <functional>

#include "privacy/noise/rounding_core.h"

namespace shoal::detail {

// Word number `index`, from 0, of the two reals of the term with this lag.
using EndlessWords = std::function<PairWords(int lag, int index)>;

// The last attempt, which cannot fail: the integer nearest to (rest + the true noise) / grid. It
// reads ever more words, until only one integer is possible.
double exact_move(double rest, bool takes_y, const EndlessWords& words, const NoiseScales& scales);

// The noisy value, for one that attempt_in_float() has left.
template <typename Real>
Real settled(Real value, bool takes_y, const EndlessWords& words, const NoiseScales& scales) {
  if (const Attempt<Real> attempt = attempt_in_double(value, takes_y, words, scales);
      attempt.is_done) {
    return attempt.value;
  }
  const Grid<double> grid(scales);
  const auto [whole, rest] = split<double>(value, grid);
  return released<Real>(whole, exact_move(rest, takes_y, words, scales), grid);
}

}  // namespace shoal::detail
