#include <shoal/privacy/plan.h>

#include <cmath>
#include <iostream>

// An uncaught exception fails the check, as it should.
// NOLINTNEXTLINE(bugprone-exception-escape)
int main() {
  const shoal::Plan plan(shoal::Poisson{60'000, 600},
                         {.delta = 1e-5, .epochs = 10, .noise_multiplier = 1.0});
  std::cout << "epsilon " << plan.epsilon() << "\n";
  return std::abs(plan.epsilon() - 1.83) < 0.01 ? 0 : 1;
}
