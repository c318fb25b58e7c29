#include "privacy/accounting/correlated.h"

#include <cmath>

#include "privacy/accounting/workload.h"
#include "privacy/base/require.h"
#include "privacy/sampling/cycle.h"
#include "shoal/privacy/errors.h"

namespace shoal::accounting {
namespace {

using detail::Cycle;
using detail::cycle_of;

std::int64_t periods_begun(std::int64_t steps, std::int64_t period) {
  return (steps + period - 1) / period;
}

}  // namespace

void require_correlation_applies(const Sampling& sampling, std::int64_t steps, bool noise_varies) {
  cycle_of(sampling);
  if (noise_varies) {
    throw PrivacyError(
        "correlated noise takes no noise_schedule: a step could not take back the noise of earlier "
        "ones if theirs had another size. Leave the schedule out, or use independent noise.");
  }
  detail::require(steps <= kMaxCorrelatedSteps, "correlated noise is for at most 10^7 steps, got ",
                  steps, "; use larger batches, fewer epochs or independent noise");
}

double noise_discount(const Sampling& sampling, const detail::Correlation& correlation,
                      std::int64_t steps) {
  const detail::Filter filter = correlation.filter();
  if (cycle_of(sampling) == Cycle::groups) {
    return filter.shift_of_each_use(correlation.period);
  }
  // The run is one Gaussian mechanism, whose shift is shared out evenly among the epochs.
  return filter.shift_in_one_order(steps, correlation.period) /
         std::sqrt(periods_begun(steps, correlation.period));
}

PrivacyEvent event_of_periods(const Sampling& sampling, std::int64_t period, std::int64_t steps,
                              double noise_multiplier) {
  return {detail::sampling_of_periods(sampling, period),
          {{noise_multiplier, periods_begun(steps, period)}}};
}

PrivacyEvent with_independent_noise(const PrivacyEvent& event) {
  const auto correlation = detail::correlation_of(event.noise);
  if (!correlation) {
    return event;
  }
  const std::vector<NoiseStage> stages = sorted_stages(event.stages);
  const auto [noise_multiplier, steps] = stages.empty() ? NoiseStage{} : stages.front();
  require_correlation_applies(event.sampling, steps, stages.size() > 1);
  detail::validate_period(event.sampling, correlation->period);
  const double discount = steps == 0 ? 1 : noise_discount(event.sampling, *correlation, steps);
  return event_of_periods(event.sampling, correlation->period, steps, noise_multiplier / discount);
}

bool uses_cyclic_bound(const Sampling& sampling, const Noise& noise) {
  return detail::correlated_in(noise) != nullptr && cycle_of(sampling) == Cycle::groups;
}

}  // namespace shoal::accounting
