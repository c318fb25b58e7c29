#include "privacy/accounting/truncation.h"

#include <algorithm>
#include <boost/math/special_functions/beta.hpp>

namespace shoal::accounting {
namespace {

// Pr[Binomial(trials, rate) >= least]
double binomial_tail(std::int64_t trials, double rate, std::int64_t least) {
  if (least > trials) {
    return 0;
  }
  return boost::math::ibeta(static_cast<double>(least), static_cast<double>(trials - least + 1),
                            rate);
}

}  // namespace

Truncation truncation_of(std::int64_t records, double rate, std::int64_t cap) {
  if (cap >= records) {
    return {0, rate};
  }
  const double others_fill = binomial_tail(records - 1, rate, cap);
  const auto size = static_cast<double>(cap);
  const double most = std::min(rate, size / (size + 1));
  constexpr double kLeastExact = 1e-290;
  if (others_fill < kLeastExact) {
    return {kLeastExact, most};
  }
  const double kept = size * binomial_tail(records, rate, cap + 1) / static_cast<double>(records);
  return {others_fill, std::min(most, kept / others_fill * (1 + 1e-9))};
}

}  // namespace shoal::accounting
