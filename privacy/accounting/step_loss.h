#pragma once

#include <vector>

#include "privacy/accounting/cells.h"
#include "privacy/accounting/numeric.h"

// The privacy loss of one step, in one direction. With G(a) a normal law that has the noise's
// deviation and a mean of a times the clip norm, M(a) stands for (1 - rate) G(0) + rate G(a).
namespace shoal::accounting {

// The loss of (M(p_mean), M(q_mean)), or its part between `from` and `to`.
// The means are (a, 0), (1, -1), (2, 1) with `from` >= 0, or one of these swapped and negated.
struct MixturePair {
  double rate;
  double sigma;
  int p_mean;
  int q_mean;
  double from = -kInfinity;
  double to = kInfinity;
  double weight = 1;
};

// Which dataset of two neighbours the output is drawn from.
enum class Direction { with_record, without_record };

// A mixture of pairs and of atoms.
struct StepLoss {
  std::vector<MixturePair> pairs;
  Law law;

  // Losses beyond which lies about `tail` of the mass at most.
  double lowest(double tail) const;
  double highest(double tail) const;
  // Where most of the mass lies, and how widely. These only guide the choice of a grid.
  double centre() const;
  double width() const;

  // An upper bound with one atom for each edge.
  Law on_grid(std::vector<double> edges) const;
  // Adds `other` with the probability `weight`.
  void mix_in(const StepLoss& other, double weight);
};

// (M(shift), G(0)) or its swap.
StepLoss shifted_loss(double rate, double sigma, int shift, Direction direction);
// (M(1), M(-1)), which is its own swap.
StepLoss opposed_loss(double rate, double sigma);
// A loss with the positive part of `positive` and the negative part of the swap of `negative`.
// It bounds a step for which the worst pair depends on epsilon's sign (Zhu, Dong and Wang, 2022).
StepLoss glued_loss(MixturePair positive, MixturePair negative);

}  // namespace shoal::accounting
