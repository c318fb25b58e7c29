#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "privacy/accounting/step_loss.h"

namespace shoal::accounting {

// The loss of the first `steps` steps of an epoch of `bins` steps, for each Direction. It gives up
// a mass of about `tail`, and uses grids of `points`. Empty if doubles cannot span the losses.
std::optional<std::array<StepLoss, 2>> balls_in_bins_loss(std::int64_t bins, std::int64_t steps,
                                                          double sigma, double tail, int points);

}  // namespace shoal::accounting
