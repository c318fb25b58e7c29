#pragma once

#include <cstdint>
#include <optional>

#include "shoal/privacy/accounting.h"

// Fills in what a Correlated leaves out, so that the least noise piles up in the weights. It looks
// only at public sizes, and the plan is accounted for whatever it finds. So a poor choice costs
// accuracy, and never privacy.
namespace shoal::accounting {

struct NoiseProblem {
  Sampling sampling;
  std::int64_t steps;
  Adjacency adjacency;
  Accountant accountant;
  double delta;
  // The target; without one, `noise_multiplier` stands.
  std::optional<double> epsilon;
  double noise_multiplier;
};

// Independent, where one band does about as well as any.
Noise chosen_noise(const Correlated& wanted, const NoiseProblem& problem);

// For a claim about a run that has been: a chosen filter need not be the one that ran. Throws
// std::invalid_argument unless there is only one noise that `claimed` can mean.
Noise stated_noise(const Sampling& sampling, const Noise& claimed);
bool leaves_a_choice(const Sampling& sampling, const Noise& claimed);

// A noise that leaves nothing to choose, with the multiplier that meets some target.
struct CalibratedNoise {
  Noise noise;
  double noise_multiplier;
};

// Whether the search that gave `found` could have ended at `other`, as rounding may make it do on
// another processor.
bool is_as_good(const CalibratedNoise& other, const CalibratedNoise& found,
                const Correlated& wanted, std::int64_t steps);

}  // namespace shoal::accounting
