#pragma once

#include <optional>

#include "shoal/engine.h"
#include "src/clipping/clipper.h"
#include "src/independence/router.h"
#include "src/mechanism/run.h"

namespace shoal::detail {

// The parts of an engine. They refer to one another, so it never moves.
struct Training {
  // Not collective. The engine starts `run` once this has succeeded on every rank.
  Training(Model model, Optimizer optimizer, const Plan& plan, const EngineOptions& options);
  Training(const Training&) = delete;
  Training& operator=(const Training&) = delete;

  Model model;
  Optimizer optimizer;
  model::Parameters parameters;
  clipping::Clipper clipper;
  independence::Calls calls;
  independence::Inspector inspector;
  independence::Router router;
  std::optional<Run> run;
};

// One step of DP-SGD. It waits in `training.calls` whenever it needs the loss function.
independence::Task<StepResult> train_one_step(Training& training);

// The calls and checks of a step, for one batch, whose sum is thrown away.
independence::Task<StepResult> rehearse(Training& training);

}  // namespace shoal::detail
