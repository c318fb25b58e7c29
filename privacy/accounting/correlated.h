#pragma once

#include <cstdint>

#include "privacy/noise/correlation.h"
#include "shoal/privacy/accounting.h"

// Correlated noise costs no more than independent noise on fewer, larger steps, so every accountant
// serves for it. docs/correlated.md has the argument.
namespace shoal::accounting {

// Throws PrivacyError or std::invalid_argument unless such a run can have correlated noise.
void require_correlation_applies(const Sampling& sampling, std::int64_t steps, bool noise_varies);

// By how much the noise multiplier of those larger steps is smaller than the fresh noise's.
double noise_discount(const Sampling& sampling, const detail::Correlation& correlation,
                      std::int64_t steps);

// The larger steps: one for each period that has begun.
PrivacyEvent event_of_periods(const Sampling& sampling, std::int64_t period, std::int64_t steps,
                              double noise_multiplier);

// An event with independent noise that is at most as private. The stages must be valid.
PrivacyEvent with_independent_noise(const PrivacyEvent& event);

// Whether the figure rests on the one argument that is shoal's own.
bool uses_cyclic_bound(const Sampling& sampling, const Noise& noise);

}  // namespace shoal::accounting
