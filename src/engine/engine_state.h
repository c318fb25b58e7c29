#pragma once

#include <optional>

#include "shoal/engine.h"
#include "src/clipping/clipper.h"
#include "src/mechanism/run.h"

namespace shoal {

struct Engine::State {
  Model model;
  Optimizer optimizer;
  // Both are set once the constructor has returned.
  std::optional<clipping::Clipper> clipper;
  std::optional<detail::Run> run;
};

}  // namespace shoal
