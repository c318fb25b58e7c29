#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "privacy/accounting/profile.h"
#include "privacy/accounting/step_loss.h"

// The profile of a sum of independent losses.
namespace shoal::accounting {

struct Term {
  StepLoss loss;
  std::int64_t count;
};

// Where a profile should be tight, and what it may cost. None of it affects validity.
struct Aim {
  double delta;
  // Scales the points of every grid. At 1, epsilon is typically 0.01% high; that goes with the
  // inverse square.
  double resolution = 1;
  // Scales the limits on work. They count operations, not seconds, so that results repeat.
  double effort = 1;

  // The mass that may be given up to infinite loss, in all.
  double slack() const { return delta * 1e-6; }
  // The mass of the lowest losses that may be rounded up, in all.
  static constexpr double kLowSlack = 1e-7;
  // Adding a variance of v * leeway^2 to the total loss raises epsilon by about v / 2 of itself.
  double leeway(double epsilon) const { return epsilon / std::sqrt(epsilon + 1 - std::log(delta)); }
};

inline constexpr double kRoughResolution = 0.2;

// An upper bound. It stops refining once its epsilon is no more than `enough`.
Profile compose(const std::vector<Term>& terms, const Aim& aim, double enough);

// The parts of compose(). `guess` is an estimate of epsilon, from above.

// The cumulant generating function of a sum, given a law for each of its terms.
class Cumulants {
 public:
  void add(const Law& law, std::int64_t count);
  // An upper bound on log E[e^(tilt * loss)], over the finite losses.
  double operator()(double tilt) const;
  double lost() const { return lost_; }
  // An estimate of the variance that the sum gains if each term is spread on an even grid.
  double blur(double spacing) const;

  // The tilt, above 0, at which `function` is least.
  template <typename Function>
  Minimum best_tilt(const Function& function) const {
    const auto of_log = [&](double log_tilt) { return function(std::exp(log_tilt) / reach_); };
    const Minimum best = minimize(of_log, -28, 28, 20);
    return {std::exp(best.at) / reach_, best.value};
  }

 private:
  struct Part {
    std::vector<Atom> atoms;
    std::vector<double> log_masses;
    double count;
  };
  std::vector<Part> parts_;
  double lost_ = 0;
  double reach_ = 0;
};

// By one Fourier transform of each term on an even grid: fast, but empty if the grid would be too
// long or round-off would blur delta. `sketch` describes the terms roughly.
std::optional<Profile> compose_by_fft(const std::vector<Term>& terms, const Cumulants& sketch,
                                      const Aim& aim, double guess);

// By repeated squaring on uneven grids. Nothing is subtracted, so any count and delta will do.
Profile compose_by_squaring(const std::vector<Term>& terms, const Aim& aim, double guess);
// The same from below, for terms that are laws. Its epsilon is one that the sum really exceeds.
Profile compose_from_below(const std::vector<Term>& terms, const Aim& aim, double guess);

// `count` copies of `one`, joined by `add(first, second, copies in both)`.
template <typename Value, typename Add>
Value repeat(const Value& one, std::int64_t count, const Add& add) {
  if (count == 1) {
    return one;
  }
  if (count % 2 == 1) {
    return add(repeat(one, count - 1, add), one, count);
  }
  const Value half = repeat(one, count / 2, add);
  return add(half, half, count);
}

// The work of repeat(), in sums of two different laws.
double work_to_repeat(std::int64_t count);

}  // namespace shoal::accounting
