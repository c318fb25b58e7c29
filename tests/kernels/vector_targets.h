#pragma once

#include <hwy/targets.h>

#include <cstdint>
#include <string>
#include <vector>

namespace shoal::testing {

// Leaves the choice to Highway.
constexpr std::int64_t kBestTarget = 0;

// Those that shoal is compiled for and this processor can run, the best first.
inline std::vector<std::int64_t> vector_targets() {
  static const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

// While it lives, all of the process's vector code runs on one target.
class ForcedTarget {
 public:
  explicit ForcedTarget(std::int64_t target) : target_(target) {
    hwy::SetSupportedTargetsForTest(target);
    // Otherwise the next kernel would choose, inside a benchmark's timing.
    hwy::GetChosenTarget().Update(hwy::SupportedTargets());
  }
  ForcedTarget(const ForcedTarget&) = delete;
  ForcedTarget& operator=(const ForcedTarget&) = delete;
  ~ForcedTarget() { hwy::SetSupportedTargetsForTest(kBestTarget); }

  std::string name() const { return hwy::TargetName(target_); }

 private:
  std::int64_t target_;
};

}  // namespace shoal::testing
