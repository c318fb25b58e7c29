#pragma once

// Which device a rank's collectives run on, and what is amiss with a group's backends.

#include <c10/core/Device.h>

#include <optional>
#include <string>

namespace shoal::detail {

struct GpuHints {
  // By the process group, or else that of a tensor that this rank has handed over.
  std::optional<c10::Device> chosen;
  // From a launcher. mp.spawn sets none.
  std::optional<int> local_rank;
  int rank = 0;
  int current_gpu = 0;
  int gpus = 0;
};

// The CPU where there is no GPU.
c10::Device device_of_rank(const GpuHints& hints);

// A warning, for a group of several ranks that would serve a sum on `device` badly.
std::optional<std::string> advice_on_backends(bool has_host_backend, bool has_gpu_backend,
                                              c10::Device device);

}  // namespace shoal::detail
