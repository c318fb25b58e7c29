#include "privacy/report/sampling_assumption.h"

#include "privacy/base/text.h"
#include "privacy/base/variants.h"
#include "privacy/noise/correlation.h"

namespace shoal::reporting {

std::string sampling_assumption(const Plan& plan) {
  const Sampling& sampling = plan.sampling();
  const auto period = detail::period_of(plan.noise());
  const auto drawn_in_secret = [&] {
    return detail::text("Batches are drawn by the ", name_of(sampling),
                        " sampler, and who was in each batch, and how many, stays secret.",
                        period ? detail::text(" Each index belongs to one of ", *period,
                                              " secret groups, which take the steps in turn.")
                               : "");
  };
  return detail::visit_cases(
      sampling, [&](const Poisson&) { return drawn_in_secret(); },
      [&](const TruncatedPoisson&) { return drawn_in_secret(); },
      [&](const FixedSize&) { return drawn_in_secret(); },
      [&](const Shuffle&) -> std::string {
        if (period) {
          return "Every epoch has the same order, which does not depend on the data. No index is "
                 "used twice in an epoch.";
        }
        return "No index is used twice in an epoch, and the order does not depend on the data. A "
               "started epoch counts in full.";
      },
      [&](const BallsInBins&) { return drawn_in_secret(); });
}

}  // namespace shoal::reporting
