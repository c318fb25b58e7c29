#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include "shoal/privacy/plan.h"

namespace indicators {
class ProgressBar;
}

namespace examples {

// Shows the time left and the epsilon spent on standard error: as a bar on a terminal, and else as
// a line for each tenth of the plan. It shows no loss, which the guarantee would not cover.
class Progress {
 public:
  Progress(shoal::Plan plan, std::int64_t first_step);
  ~Progress();

  void show(std::int64_t step);

 private:
  using Clock = std::chrono::steady_clock;

  shoal::Plan plan_;
  std::int64_t first_step_;
  Clock::time_point start_ = Clock::now();
  std::unique_ptr<indicators::ProgressBar> bar_;
};

}  // namespace examples
