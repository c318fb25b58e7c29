#pragma once

#include "src/clipping/bounds.h"

namespace shoal::clipping {

// A contribution may exceed its bound by 1e-5 of it, which is 2e-5 of the squared norm. Possible
// error beyond half of that is added to the norm, so that it can only shrink the contribution.
inline constexpr double kIgnoredError = 1e-5;

// Both in double.
struct Weighing {
  // [groups, examples]. An example that is not reliable gets one, which rounds nothing, so that it
  // can still be done in double.
  at::Tensor weights;
  // [3, examples]: the squared norm, and twice whether that can be relied on.
  at::Tensor verdicts;
};

// Finds the weights that scale examples to their bounds, from a NormTally's totals.
class Weigher {
 public:
  // `is_coarse` says that some term will round its scaled operand.
  Weigher(const Bounds& bounds, bool is_coarse) : bounds_(bounds), is_coarse_(is_coarse) {}

  // These two agree. A device must not wait for the host, and on the CPU so many small operators
  // would take much of a small model's step.
  Weighing by_operators(const at::Tensor& norms) const;
  Weighing by_loop(const at::Tensor& norms) const;

  // Of a reliable example.
  double weight(std::size_t group, double square, double error) const;

 private:
  double tolerated_error() const;
  // The largest squared norm that can be relied on.
  double largest_square() const;

  const Bounds& bounds_;
  bool is_coarse_;
};

}  // namespace shoal::clipping
