#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>

#include "shoal/privacy/plan.h"
#include "shoal/training_step.h"

namespace indicators {
class ProgressBar;
}

namespace examples {

// Shows the private loss, the epsilon spent and the time left on standard error: as a bar on a
// terminal, and else as a line for each tenth of the plan.
class Progress {
 public:
  Progress(shoal::Plan plan, std::int64_t first_step);
  ~Progress();

  void show(const shoal::StepResult& result);

 private:
  using Clock = std::chrono::steady_clock;

  shoal::Plan plan_;
  std::int64_t first_step_;
  // A running mean, which evens out the noise.
  std::optional<double> loss_;
  Clock::time_point start_ = Clock::now();
  std::unique_ptr<indicators::ProgressBar> bar_;
};

}  // namespace examples
