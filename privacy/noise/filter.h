#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace shoal::detail {

// The banded inverse filter of Kalinin et al. Step i gets the noise sum of w[j] * z[i - j], which
// is C^-1 z for a lower-triangular Toeplitz matrix C. So the run is as private as C x + z.
//
// No entry of C is negative, so a record shifts C x most if all its gradients are the same. Shifts
// are for gradients of norm 1, and are rounded up.
class Filter {
 public:
  Filter(std::int64_t bands, double strength);

  const std::vector<double>& weights() const { return weights_; }

  // The norm of C u in the first `steps` steps, where u says how often a step uses the record.
  double shift(std::int64_t steps, const std::function<double(std::int64_t step)>& uses) const;
  // The most for a record that is used exactly once in every `period` steps.
  double shift_in_one_order(std::int64_t steps, std::int64_t period) const;
  // An s such that, for uses that lie whole periods apart, the noise hides at least as much as
  // independent noise of deviation 1 / s. It holds for a run of any length.
  double shift_of_each_use(std::int64_t period) const;
  // Entry d bounds the inner product of any two columns of C that lie d steps apart.
  std::vector<double> overlaps(std::int64_t steps) const;

  // The root of the mean, over the steps, of the variance of the noise added so far. With
  // `momentum`, of what that leaves in the weights.
  double error(std::int64_t steps, double momentum = 0) const;

 private:
  // Calls visit(v[i]) for v = C u.
  template <typename Uses, typename Visit>
  void apply(std::int64_t steps, const Uses& uses, const Visit& visit) const;
  double margin_after(std::int64_t steps) const;

  std::vector<double> weights_;
};

}  // namespace shoal::detail
