#pragma once

#include "shoal/privacy/ledger.h"
#include "tests/engine/regression.h"
#include "tests/support/files.h"

namespace shoal::testing {

// A run with its files. Each one stands for a process: a fresh model, optimizer and engine.
struct Resumable : Regression {
  Resumable(const ScratchDirectory& scratch, const Plan& plan, EngineOptions options = {})
      : Regression(dataset_size(plan.sampling())),
        checkpoint(scratch / "checkpoint"),
        ledger(scratch / "ledger"),
        engine(model, adam, plan, completed(std::move(options))) {}

  EngineOptions completed(EngineOptions options) const {
    options.clip_norm = options.clip_norm == ClipNorm{} ? ClipNorm{1.0} : options.clip_norm;
    options.ledger = options.ledger.value_or(ledger);
    options.key = options.key.value_or(seeded_key());
    return options;
  }

  // Returns this rank's records of each step.
  std::vector<std::vector<std::int64_t>> take(std::int64_t steps) {
    std::vector<std::vector<std::int64_t>> batches;
    while (std::ssize(batches) < steps && !engine.done()) {
      batches.push_back(values_of<std::int64_t>(engine.step(loss_fn()).unprotected.indices));
    }
    return batches;
  }

  std::filesystem::path checkpoint;
  std::filesystem::path ledger;
  torch::optim::Adam adam{model->parameters(), 0.1};
  Engine engine;
};

}  // namespace shoal::testing
