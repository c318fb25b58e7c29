#include "privacy/report/sampling_assumption.h"

#include "privacy/base/text.h"
#include "privacy/base/variants.h"

namespace shoal::reporting {

std::string sampling_assumption(const Sampling& sampling) {
  const auto drawn_in_secret = [&] {
    return detail::text("Batches are drawn by the ", name_of(sampling),
                        " sampler, and who was in each batch, and how many, stays secret.");
  };
  return detail::visit_cases(
      sampling, [&](const Poisson&) { return drawn_in_secret(); },
      [&](const TruncatedPoisson&) { return drawn_in_secret(); },
      [&](const FixedSize&) { return drawn_in_secret(); },
      [](const Shuffle&) -> std::string {
        return "No index is used twice in an epoch, and the order does not depend on the data. A "
               "started epoch counts in full.";
      },
      [&](const BallsInBins&) { return drawn_in_secret(); });
}

}  // namespace shoal::reporting
