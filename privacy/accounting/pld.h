#pragma once

#include <vector>

#include "privacy/accounting/profile.h"
#include "privacy/accounting/workload.h"

// The accountant of privacy loss distributions.
namespace shoal::accounting {

// Tails below this come too near the smallest double.
inline constexpr double kLeastPldDelta = 1e-250;

// A workload's guarantees, tightest near the delta that it was worked out for.
class PldBound {
 public:
  enum class Extent { one_delta, whole_curve };

  PldBound(const Workload& workload, double delta, double resolution, Extent extent);

  double epsilon(double delta) const;
  double delta(double epsilon) const;
  // False if delta or the noise lies outside the range in which this accountant is tight.
  bool in_range() const { return in_range_; }

 private:
  double mu_;                      // with no amplification at all
  std::vector<Profile> branches_;  // the worst of these holds, if there are any
  Profile chain_;                  // a replacement as a removal and an addition
  bool in_range_ = true;
};

}  // namespace shoal::accounting
