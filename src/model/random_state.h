#pragma once

#include <functional>

#include "shoal/model.h"
#include "shoal/privacy/key.h"

// The global generators that a loss function draws from: LibTorch's for the CPU and for the model's
// device, and those of the host language.
namespace shoal::model {

// The result restores them, and may be called many times.
std::function<void()> save_random_state(const Model& model, at::Device device);

// Whoever does not hold `key` cannot predict their draws from here on.
void seed_random_state(const Model& model, at::Device device, const Key& key);

}  // namespace shoal::model
