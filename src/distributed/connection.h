#pragma once

#include <chrono>
#include <string>

#include "privacy/base/process.h"
#include "privacy/sampling/launcher.h"
#include "shoal/world.h"
#include "src/compat/backend.h"

namespace shoal::detail {

// Where the ranks find each other.
struct MasterAddress {
  std::string host;
  int port = 0;
  bool operator==(const MasterAddress&) const = default;
};

// From MASTER_ADDR and MASTER_PORT, or else from Slurm's job. Throws std::invalid_argument if the
// environment does not say.
MasterAddress launcher_master_address(const Placement& placement);

// Waits for all ranks. Throws DistributedError, naming those that did not come.
compat::Backends connect_ranks(const Placement& placement, const MasterAddress& master,
                               Seconds timeout);

inline std::chrono::milliseconds in_milliseconds(Seconds time) {
  return std::chrono::ceil<std::chrono::milliseconds>(time);
}

// What went wrong, without the stack trace that LibTorch appends.
std::string first_line_of(const std::exception& error);

}  // namespace shoal::detail

namespace shoal {

struct World::Connection {
  detail::Placement placement;
  compat::Backends backends;
  // The group's own, or else that of the first tensor on a GPU that this rank handed over.
  std::optional<at::Device> gpu;
  detail::ProcessIdentity process = detail::ProcessIdentity::current();
  // Why it is unusable. After a failed collective, the ranks are no longer in step.
  std::string failure;
};

}  // namespace shoal
