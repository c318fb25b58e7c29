#pragma once

#include <map>
#include <mutex>

#include "privacy/accounting/curve.h"
#include "shoal/privacy/plan.h"

namespace shoal {
namespace accounting {

// One of Plan::warnings(), if delta is too large for that many records.
std::optional<std::string> delta_warning(double delta, std::int64_t records);

}  // namespace accounting

struct Plan::State {
  Sampling sampling;
  Adjacency adjacency = Adjacency::add_remove;
  Accountant accountant = Accountant::pld;
  std::optional<Sampling> account_as;
  Adjacency nominal_adjacency = Adjacency::add_remove;
  std::int64_t steps = 0;
  double delta = 0;
  double noise_multiplier = 0;
  std::vector<double> noise_schedule;
  std::string unit;
  Noise noise;
  // What `noise` was chosen from, if it was then calibrated.
  std::optional<Correlated> wanted_noise;

  // Throws unless the settings make a plan.
  void validate() const;
  PrivacyEvent event(bool is_nominal, std::int64_t count, double multiplier) const;
  Accountant accountant_for(bool is_nominal) const;
  // Sets `noise`. The rest must be valid.
  void choose_noise(const Correlated& wanted, std::optional<double> epsilon);
  // Sets the noise multiplier. In a mismatch, the nominal epsilon meets the target.
  void calibrate(double epsilon);
  // Worked out once for each count.
  accounting::Figure figure(bool is_nominal, std::int64_t count);

 private:
  void require_correlation_applies() const;
  accounting::Workload workload(bool is_nominal, std::int64_t count, double multiplier) const;

  std::mutex mutex_;
  std::map<std::pair<bool, std::int64_t>, accounting::Figure> figures_;
};

}  // namespace shoal
