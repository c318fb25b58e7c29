#include "privacy/sampling/cycle.h"

#include <algorithm>
#include <cmath>

#include "privacy/base/require.h"
#include "privacy/base/variants.h"
#include "privacy/sampling/traits.h"
#include "shoal/privacy/errors.h"

namespace shoal::detail {
namespace {

// A period's batches are in memory together, and its bound takes time in proportion.
constexpr std::int64_t kLongestPeriodOfGroups = 10'000'000;
constexpr std::int64_t kLongestLikelyPeriod = 4096;

}  // namespace

Cycle cycle_of(const Sampling& sampling) {
  const auto refuse = [&]() -> Cycle {
    throw PrivacyError(text(
        "the ", name_of(sampling), " sampler has no guarantee with correlated noise: its records ",
        "compete for the places in a batch, which the analysis does not cover. Use shuffle for ",
        "batches of a fixed size, or poisson or balls_in_bins, or independent noise."));
  };
  return visit_cases(
      sampling, [](const Poisson&) { return Cycle::groups; },
      [&](const TruncatedPoisson&) { return refuse(); }, [&](const FixedSize&) { return refuse(); },
      [](const Shuffle&) { return Cycle::one_order; },
      [](const BallsInBins&) { return Cycle::groups; });
}

void validate_period(const Sampling& sampling, std::int64_t period) {
  const std::int64_t epoch = steps_per_epoch(sampling);
  const auto require_that = [&](bool holds, const char* rule, std::int64_t limit) {
    require(holds, "under ", name_of(sampling), ", period must ", rule, limit, ", got ", period,
            "; leave it out to have it chosen");
  };
  if (cycle_of(sampling) == Cycle::one_order) {
    require_that(period == epoch, "be the number of steps in an epoch, ", epoch);
    return;
  }
  if (traits_of(sampling).once_per_epoch) {
    require_that(epoch % period == 0, "divide the number of steps in an epoch, ", epoch);
  } else {
    const std::int64_t most = dataset_size(sampling) / batch_size(sampling);
    require_that(period <= most, "be at most dataset_size / batch_size, which is ", most);
  }
  require_that(period <= kLongestPeriodOfGroups, "be at most ", kLongestPeriodOfGroups);
}

std::vector<std::int64_t> likely_periods(const Sampling& sampling) {
  const std::int64_t epoch = steps_per_epoch(sampling);
  if (cycle_of(sampling) == Cycle::one_order) {
    return {epoch};
  }
  std::vector<std::int64_t> periods{1};
  if (traits_of(sampling).once_per_epoch) {
    for (std::int64_t period = 2; period <= std::min(epoch, kLongestPeriodOfGroups); ++period) {
      if (epoch % period == 0 && 7 * period >= 8 * periods.back() &&
          periods.back() < kLongestLikelyPeriod) {
        periods.push_back(period);
      }
    }
    return periods;
  }
  const std::int64_t most =
      std::min(kLongestLikelyPeriod, dataset_size(sampling) / batch_size(sampling));
  for (int halves = 2; periods.back() < most; ++halves) {
    periods.push_back(std::min<std::int64_t>(most, std::llround(std::exp2(halves / 2.0))));
  }
  return periods;
}

Sampling sampling_of_periods(const Sampling& sampling, std::int64_t period) {
  const std::int64_t records = dataset_size(sampling);
  return with_settings(sampling, records, std::min(records, period * batch_size(sampling)),
                       own_settings_of(sampling));
}

std::int64_t resume_interval(const Sampling& sampling, std::optional<std::int64_t> period) {
  // Otherwise a record could be taken twice in one epoch, or in one period.
  if (traits_of(sampling).resumes_at_next_epoch) {
    return steps_per_epoch(sampling);
  }
  return period && cycle_of(sampling) == Cycle::groups ? *period : 1;
}

}  // namespace shoal::detail
