#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "privacy/accounting/truncation.h"
#include "shoal/privacy/accounting.h"

// Events, regrouped for analysis: the order of steps does not matter to their cost.
namespace shoal::accounting {

// Releases that differ in nothing but their noise. A release is a step, or, for the samplers that
// use each record once in an epoch, an epoch.
struct Releases {
  enum class Kind { unamplified, poisson, truncated, fixed_size, balls_in_bins };

  Kind kind;
  Sampling sampling;
  double rate = 1;
  std::int64_t steps_of_epoch = 0;       // for balls_in_bins
  std::array<Truncation, 2> truncation;  // for the dataset, and for it with one more record
  std::vector<NoiseStage> stages;        // by rising noise; their `steps` count releases

  // In deviations of the noise, how far all of them could move the output, with no amplification.
  double mu(Adjacency adjacency) const;
};

struct Workload {
  std::vector<Releases> releases;
  Adjacency adjacency;

  // Throws as PrivacyCurve's constructor does.
  static Workload of(const std::vector<PrivacyEvent>& events, Adjacency adjacency);
  Workload scaled(double noise_factor) const;
  double mu() const;
};

bool supports(const Sampling& sampling, Adjacency adjacency);
// Throws PrivacyError, with the reason and the ways out, unless supports().
void require_support(const Sampling& sampling, Adjacency adjacency);

enum class Round { down, up };

// The least or the most noise in each epoch of an event, with `steps` counting epochs.
struct Epochs {
  std::vector<NoiseStage> whole;
  NoiseStage partial;  // here `steps` counts the steps taken of the last epoch, if it is unfinished
};
Epochs epochs_of(const PrivacyEvent& event, Round round);

// By rising noise, with equal stages joined.
std::vector<NoiseStage> sorted_stages(std::vector<NoiseStage> stages);
// At most `levels` stages from sorted ones, with the noise changed by as small a ratio as can be.
std::vector<NoiseStage> merged_stages(const std::vector<NoiseStage>& stages, std::size_t levels,
                                      Round round);

}  // namespace shoal::accounting
