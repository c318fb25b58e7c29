#pragma once

#include "privacy/accounting/workload.h"

// Upper bounds on log E[e^(tilt * loss)], which is tilt times the Renyi divergence of order
// 1 + tilt. Each covers both directions.
namespace shoal::accounting {

// For one Poisson step, which the record moves by `shift` deviations of the noise.
double poisson_log_moment(double rate, double shift, double tilt, double most_points);

// For any sampler under any adjacency. Infinite if a step has no noise.
double log_moment_of(const Workload& workload, double tilt);

}  // namespace shoal::accounting
