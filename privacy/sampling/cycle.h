#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "shoal/privacy/sampling.h"

// Correlated noise needs a record's steps to lie whole periods apart. So the batches are drawn in a
// cycle, in which each record keeps its place.
namespace shoal::detail {

enum class Cycle {
  // Every epoch has the first one's order.
  one_order,
  // Each record belongs to a secret group, and each step of a period takes only one group.
  groups,
};

// Throws PrivacyError, with the reason and the ways out, for a sampler that has none.
Cycle cycle_of(const Sampling& sampling);

// Throws as cycle_of(), or std::invalid_argument if the sampler cannot have this period.
void validate_period(const Sampling& sampling, std::int64_t period);

// A choice of the valid periods, ascending, and about evenly spread in their logarithms.
std::vector<std::int64_t> likely_periods(const Sampling& sampling);

// The sampler that draws, in each of its steps, all the records of one period.
Sampling sampling_of_periods(const Sampling& sampling, std::int64_t period);

// A resumed run draws anew, and so must go on from a multiple of this many steps.
std::int64_t resume_interval(const Sampling& sampling, std::optional<std::int64_t> period);

}  // namespace shoal::detail
