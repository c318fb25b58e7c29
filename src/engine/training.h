#pragma once

#include <optional>
#include <set>
#include <string>

#include "shoal/engine.h"
#include "src/clipping/clipper.h"
#include "src/engine/sharded_step.h"
#include "src/independence/router.h"
#include "src/mechanism/run.h"
#include "src/model/outside_updates.h"

namespace shoal::detail {

// The parts of an engine. They refer to one another, so it never moves.
struct Training {
  // Not collective. The engine starts `run` once this has succeeded on every rank.
  Training(Model model, Optimizer optimizer, const Plan& plan, const EngineOptions& options);
  Training(const Training&) = delete;
  Training& operator=(const Training&) = delete;

  // Warns, and tells the ledger, the first time.
  void report_outside_updates();
  void look_for_outside_updates();

  Model model;
  Optimizer optimizer;
  model::Parameters parameters;
  // The names of the parameters that any step of the run may have changed.
  std::set<std::string> trained;
  // False if an error in the optimizer may have left some parameters updated and others not.
  bool update_is_whole = true;
  model::OutsideUpdates outside_updates;
  clipping::Clipper clipper;
  independence::Calls calls;
  ShardedStep sharded;
  independence::Inspector inspector;
  independence::Router router;
  std::optional<Run> run;
};

// One step of DP-SGD. It waits in `training.calls` whenever it needs the loss function.
independence::Task<StepResult> train_one_step(Training& training);

// The calls and checks of a step, for one batch, whose sum is thrown away.
independence::Task<StepResult> rehearse(Training& training);

}  // namespace shoal::detail
