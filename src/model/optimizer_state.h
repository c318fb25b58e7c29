#pragma once

#include "shoal/optimizer.h"

// The state of LibTorch's optimizers as plain tensors. Its own archives are TorchScript, which can
// run code when it is loaded.
namespace shoal::detail {

// Throws std::invalid_argument if the optimizer keeps a state of an unknown type.
SavedState save_optimizer_state(const torch::optim::Optimizer& optimizer);

// Throws PrivacyError, and changes nothing, if the state is of another optimizer.
void load_optimizer_state(torch::optim::Optimizer& optimizer, const SavedState& saved);

}  // namespace shoal::detail
