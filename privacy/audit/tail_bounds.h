#pragma once

#include <cstdint>
#include <functional>
#include <vector>

// Chernoff bounds on the chance of a result at least as far from its mean, on its side, as the one
// observed. They are logarithms, never above 0. They hold for independent terms, and for terms that
// are negatively associated, as when records compete for the places in a batch.
namespace shoal::detail {

// For the number of successes in `trials` trials.
double log_binomial_tail(double trials, double probability, double successes);

// A law on first, first + 1, ..., without tails that weigh less than 10^-30.
struct CountLaw {
  static CountLaw binomial(double trials, double probability);
  static CountLaw poisson(double mean);
  // The law of the smaller of the count and `cap`.
  CountLaw capped(std::int64_t cap) const;

  double mean_of(const std::function<double(double)>& statistic) const;
  double mean() const { return mean_of(std::identity()); }

  std::int64_t first = 0;
  std::vector<double> probabilities;
};

// For the sum of `statistic` over `terms` counts of that law. If the counts are negatively
// associated, the statistic must be monotone.
double log_sum_tail(const CountLaw& law, const std::function<double(double)>& statistic,
                    double terms, double observed_sum);

}  // namespace shoal::detail
