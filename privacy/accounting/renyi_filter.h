#pragma once

#include "privacy/accounting/workload.h"

namespace shoal::accounting {

// Workloads whose shares add up to at most 1 are (epsilon, delta)-private together, even if each
// was chosen from the results of those before it (Feldman and Zrnic, 2021). That holds for any
// order, provided that it was fixed before the first of them.
class RenyiFilter {
 public:
  // These three throw std::invalid_argument for a value out of range.
  static double order_for(double epsilon, double delta);
  static void validate(double epsilon, double delta, double order);
  RenyiFilter(double epsilon, double delta, double order);

  // An upper bound.
  double share_of(const Workload& workload) const;

 private:
  double tilt_;
  double largest_log_moment_;
};

}  // namespace shoal::accounting
