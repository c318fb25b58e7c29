#include "privacy/accounting/noise_choice.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "privacy/accounting/correlated.h"
#include "privacy/base/require.h"
#include "privacy/sampling/cycle.h"

namespace shoal::accounting {
namespace {

using detail::Correlation;

// Fewer bands are faster, and are worth this much more error.
constexpr double kAllowanceForFewerBands = 1.02;
// Beyond this many steps, a record's uses hardly overlap any more.
constexpr std::int64_t kLongestTriedPeriod = 4096;
constexpr std::int64_t kMostTriedSteps = 16 * kLongestTriedPeriod;

struct Candidate {
  Correlation correlation{};
  double error = std::numeric_limits<double>::infinity();
};

std::vector<std::int64_t> bands_to_try(const Correlated& wanted) {
  std::vector<std::int64_t> counts{wanted.bands.value_or(1)};
  while (!wanted.bands && counts.back() < wanted.max_bands) {
    counts.push_back(std::min(2 * counts.back(), wanted.max_bands));
  }
  return counts;
}

std::vector<double> strengths_to_try(const Correlated& wanted, std::int64_t bands) {
  std::vector<double> strengths{wanted.strength.value_or(0)};
  for (int hundredths = 1; !wanted.strength && bands > 1 && hundredths < 100; ++hundredths) {
    strengths.push_back(hundredths / 100.0);
  }
  return strengths;
}

std::vector<std::int64_t> periods_to_try(const Correlated& wanted, const Sampling& sampling) {
  if (!wanted.period) {
    return detail::likely_periods(sampling);
  }
  detail::validate_period(sampling, *wanted.period);
  return {*wanted.period};
}

Noise simplest_form(const Correlation& correlation, const Sampling& sampling) {
  if (correlation.bands == 1 &&
      (correlation.period == 1 || detail::cycle_of(sampling) == detail::Cycle::one_order)) {
    return Independent{};
  }
  return correlation.as_setting();
}

// `multiplier` is what the periods need, each taken as one step with independent noise.
double error_of(Correlation correlation, double multiplier, const Correlated& wanted,
                const NoiseProblem& problem) {
  correlation.period = std::min(correlation.period, kLongestTriedPeriod);
  return multiplier *
         noise_discount(problem.sampling, correlation, std::min(problem.steps, kMostTriedSteps)) *
         correlation.filter().error(problem.steps, wanted.momentum);
}

Correlation best_for(double epsilon, const std::vector<std::int64_t>& periods,
                     const Correlated& wanted, const NoiseProblem& problem) {
  const std::vector<std::int64_t> counts = bands_to_try(wanted);
  std::vector<Candidate> best(counts.size());
  for (const std::int64_t period : periods) {
    const double multiplier =
        periods.size() == 1
            ? 1
            : calibrate(event_of_periods(problem.sampling, period, problem.steps, 1),
                        problem.adjacency, epsilon, problem.delta, problem.accountant);
    for (std::size_t i = 0; i < counts.size(); ++i) {
      // Without a filter, a cycle gains nothing.
      if (counts[i] == 1 && period != periods.front()) {
        continue;
      }
      for (const double strength : strengths_to_try(wanted, counts[i])) {
        const Correlation correlation{counts[i], strength, period};
        best[i] = std::ranges::min(
            best[i], Candidate{correlation, error_of(correlation, multiplier, wanted, problem)}, {},
            &Candidate::error);
      }
    }
  }
  const double least = std::ranges::min(best, {}, &Candidate::error).error;
  return std::ranges::find_if(best,
                              [&](const Candidate& candidate) {
                                return candidate.error <= least * kAllowanceForFewerBands;
                              })
      ->correlation;
}

// The best period depends on epsilon, and without a target, epsilon depends on the choice. Two
// rounds come close enough to where they agree.
Correlation best_for_given_noise(const std::vector<std::int64_t>& periods, const Correlated& wanted,
                                 const NoiseProblem& problem) {
  Correlation choice = best_for(3, periods, wanted, problem);
  for (int round = 0; round < 2 && periods.size() > 1; ++round) {
    const PrivacyCurve curve(
        {{problem.sampling, {{problem.noise_multiplier, problem.steps}}, choice.as_setting()}},
        problem.adjacency, problem.accountant);
    choice =
        best_for(std::clamp(curve.epsilon(problem.delta), 0.1, 30.0), periods, wanted, problem);
  }
  return choice;
}

}  // namespace

Noise chosen_noise(const Correlated& wanted, const NoiseProblem& problem) {
  const std::vector<std::int64_t> periods = periods_to_try(wanted, problem.sampling);
  return simplest_form(problem.epsilon ? best_for(*problem.epsilon, periods, wanted, problem)
                                       : best_for_given_noise(periods, wanted, problem),
                       problem.sampling);
}

bool leaves_a_choice(const Sampling& sampling, const Noise& claimed) {
  const Correlated* given = detail::correlated_in(claimed);
  return given != nullptr &&
         (periods_to_try(*given, sampling).size() > 1 || !given->bands || !given->strength);
}

Noise stated_noise(const Sampling& sampling, const Noise& claimed) {
  const Correlated* given = detail::correlated_in(claimed);
  if (given == nullptr) {
    return claimed;
  }
  validate(*given);
  detail::require(!leaves_a_choice(sampling, claimed),
                  "to check a run with correlated noise, give the bands and the strength that it "
                  "had, and the period unless it shuffled: epsilon depends on them. Its report has "
                  "all three");
  return simplest_form(
      {given->bands.value(), given->strength.value(), periods_to_try(*given, sampling).front()},
      sampling);
}

bool is_as_good(const CalibratedNoise& other, const CalibratedNoise& found,
                const Correlated& wanted, std::int64_t steps) {
  const auto theirs = detail::correlation_of(other.noise);
  const auto ours = detail::correlation_of(found.noise);
  if (!theirs || !ours) {
    return false;
  }
  const double ratio = other.noise_multiplier * theirs->filter().error(steps, wanted.momentum) /
                       (found.noise_multiplier * ours->filter().error(steps, wanted.momentum));
  return (wanted.bands ? theirs->bands == *wanted.bands : theirs->bands <= wanted.max_bands) &&
         wanted.strength.value_or(theirs->strength) == theirs->strength &&
         wanted.period.value_or(theirs->period) == theirs->period &&
         std::max(ratio, 1 / ratio) <= kAllowanceForFewerBands * 1.001;
}

}  // namespace shoal::accounting
