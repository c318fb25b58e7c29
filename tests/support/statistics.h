#pragma once

#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

namespace shoal::testing {

// Pearson's test: whether the counts could come from cells with these relative weights. Cells that
// expect fewer than five are pooled. A true law fails about once in 10^5 seeds.
inline bool fits(const std::vector<double>& counts, const std::vector<double>& weights) {
  const double scale =
      std::reduce(counts.begin(), counts.end()) / std::reduce(weights.begin(), weights.end());
  double statistic = 0;
  double cells = 1;
  double rare_seen = 0;
  double rare_expected = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    const double expected = scale * weights.at(i);
    if (expected < 5) {
      rare_seen += counts[i];
      rare_expected += expected;
    } else {
      statistic += std::pow(counts[i] - expected, 2) / expected;
      ++cells;
    }
  }
  statistic += std::pow(rare_seen - rare_expected, 2) / (rare_expected + 1);
  return statistic < cells + 4.5 * std::sqrt(2 * cells) + 10;
}

inline bool fits_uniform(const std::vector<double>& counts) {
  return fits(counts, std::vector(counts.size(), 1.0));
}

inline std::vector<double> binomial_weights(int trials, double probability) {
  std::vector<double> weights;
  for (int k = 0; k <= trials; ++k) {
    weights.push_back(std::exp(std::lgamma(trials + 1) - std::lgamma(k + 1) -
                               std::lgamma(trials - k + 1) + k * std::log(probability) +
                               (trials - k) * std::log1p(-probability)));
  }
  return weights;
}

}  // namespace shoal::testing
