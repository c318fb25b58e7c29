#include "privacy/audit/one_run.h"

#include <algorithm>
#include <boost/math/distributions/binomial.hpp>
#include <cmath>

namespace shoal::detail {

// In terms of the wrong guesses X, which are binomial, and the observed number w:
// Pr[X <= w] + 2 * canaries * delta * (the largest mean of Pr[X = w + 1], ..., Pr[X = w + i]).
double one_run_p_value(const GuessRecord& record, double epsilon, double delta) {
  if (record.correct == 0) {
    return 1;
  }
  const auto guesses = static_cast<double>(record.guesses);
  const double wrong = guesses - static_cast<double>(record.correct);
  const double odds = std::exp(-epsilon);
  const boost::math::binomial errors(guesses, odds / (1 + odds));
  const double tail = cdf(errors, wrong);

  // The mean grows at least up to the mode, and after that for as long as terms exceed it.
  double last = std::clamp(mode(errors), wrong + 1, guesses);
  double mass = cdf(errors, last) - tail;
  double term = pdf(errors, last);
  while (last < guesses) {
    term *= (guesses - last) / (last + 1) * odds;
    if (term <= mass / (last - wrong)) {
      break;
    }
    mass += term;
    ++last;
  }
  return std::min(1.0,
                  tail + 2 * static_cast<double>(record.canaries) * delta * mass / (last - wrong));
}

double one_run_lower_bound(const GuessRecord& record, double delta, double level) {
  if (one_run_p_value(record, 0, delta) > level) {
    return 0;
  }
  double refuted = 0;
  double standing = 40;  // Here a single wrong guess in 10^15 would be a surprise.
  while (standing - refuted > 1e-6) {
    const double middle = (refuted + standing) / 2;
    (one_run_p_value(record, middle, delta) <= level ? refuted : standing) = middle;
  }
  return refuted;
}

}  // namespace shoal::detail
