#include "examples/support/progress.h"

#include <unistd.h>

#include <cmath>
#include <indicators/progress_bar.hpp>
#include <iomanip>
#include <iostream>
#include <sstream>

namespace examples {

Progress::Progress(shoal::Plan plan, std::int64_t first_step)
    : plan_(std::move(plan)), first_step_(first_step) {
  namespace option = indicators::option;
  if (isatty(STDERR_FILENO) == 1) {
    bar_ = std::make_unique<indicators::ProgressBar>(
        option::BarWidth{24}, option::MaxProgress{plan_.steps()}, option::Stream{std::cerr});
  }
}

Progress::~Progress() {
  if (bar_ && !bar_->is_completed()) {
    std::cerr << '\n';
  }
}

void Progress::show(const shoal::StepResult& result) {
  const double loss = result.loss.value();
  loss_ = std::lerp(loss_.value_or(loss), loss, 0.2);
  const std::int64_t step = result.step;
  const std::int64_t steps = plan_.steps();
  const std::int64_t taken = step - first_step_;
  if (!bar_ && taken > 1 && step * 10 / steps == (step - 1) * 10 / steps) {
    return;
  }
  const auto left = std::chrono::duration_cast<std::chrono::seconds>((Clock::now() - start_) /
                                                                     taken * (steps - step));
  std::ostringstream line;
  line << "step " << step << '/' << steps << std::fixed << std::setprecision(2) << ", loss "
       << *loss_ << ", epsilon " << std::ceil(plan_.epsilon_for_progress(step) * 100) / 100 << ", "
       << left.count() / 60 << ':' << std::setfill('0') << std::setw(2) << left.count() % 60
       << " left";
  if (bar_) {
    bar_->set_option(indicators::option::PostfixText{line.str()});
    bar_->set_progress(step);
  } else {
    std::cerr << line.str() << '\n';
  }
}

}  // namespace examples
