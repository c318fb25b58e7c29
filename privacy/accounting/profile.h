#pragma once

#include <vector>

#include "privacy/accounting/cells.h"

namespace shoal::accounting {

// Bounds on delta at some values of epsilon. The true delta is convex in e^epsilon and 1 where
// that is 0, so straight lines in e^epsilon bound it everywhere else.
struct Profile {
  struct Point {
    double epsilon;
    double delta;
  };
  std::vector<Point> points;  // by rising epsilon; without any, nothing is known

  double epsilon(double delta) const;
  double delta(double epsilon) const;
};

// The exact profile of a law of losses, from 0 up.
Profile profile_of(const Law& law);

// What holds across two hops, the first under `first` and the second under `second`. It is
// tightest near `delta`.
Profile chained(const Profile& first, const Profile& second, double delta);

}  // namespace shoal::accounting
