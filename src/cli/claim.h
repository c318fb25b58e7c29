#pragma once

#include "src/cli/command.h"

// The flags that describe a training run, shared by account, calibrate and audit trace.
namespace shoal::cli {

enum class Given { noise_multiplier, epsilon };

std::vector<Flag> claim_flags(Given given);

// The sampler and its sizes. --sample-rate alone stands for the largest dataset there can be.
Sampling sampling_of(const Arguments& arguments);
// The rest of the plan. Without --steps and --epochs, both are left empty.
PlanOptions plan_options_of(const Arguments& arguments);
// --claimed-epsilon, checked.
std::optional<double> claimed_epsilon_of(const Arguments& arguments);

}  // namespace shoal::cli
