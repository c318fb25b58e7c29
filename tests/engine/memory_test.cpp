#include <c10/core/Allocator.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include "tests/engine/regression.h"

namespace shoal::testing {
namespace {

// Follows every tensor allocation on this thread, as a profiler does.
struct PeakMemory : c10::MemoryReportingInfoBase {
  void reportMemoryUsage(void*, std::int64_t change, std::size_t, std::size_t,
                         c10::Device) override {
    peak = std::max<std::int64_t>(peak, current += change);
  }
  bool memoryProfilingEnabled() const override { return true; }

  std::int64_t current = 0;
  std::int64_t peak = 0;
};

double peak_of_a_step(std::int64_t logical, std::int64_t physical) {
  Regression task(logical, 2000);
  const auto memory = std::make_shared<PeakMemory>();
  const c10::DebugInfoGuard guard(c10::DebugInfoKind::PROFILER_STATE, memory);
  Engine(task.model, task.optimizer, plan_with_noise(Shuffle{logical, logical}, 1, 1),
         {.clip_norm = 1.0, .physical_batch_size = physical})
      .step(task.loss_fn());
  return static_cast<double>(memory->peak);
}

}  // namespace

TEST_CASE("peak memory goes with the physical batch, and not with the logical one") {
  const double peak = peak_of_a_step(128, 64);
  CHECK(peak_of_a_step(1280, 64) < 1.05 * peak);
  CHECK(peak_of_a_step(1280, 640) > 3 * peak);
}

}  // namespace shoal::testing
