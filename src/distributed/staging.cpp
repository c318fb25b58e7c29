#include "src/distributed/staging.h"

namespace shoal::detail {

c10::Device device_of_rank(const GpuHints& hints) {
  if (hints.chosen) {
    return *hints.chosen;
  }
  if (hints.gpus == 0) {
    return c10::kCPU;
  }
  // GPU 0 is current until a process chooses, so it says nothing.
  const int number =
      hints.local_rank.value_or(hints.current_gpu > 0 ? hints.current_gpu : hints.rank);
  // A scheduler may show each rank only its own GPU.
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(number % hints.gpus)};
}

std::optional<std::string> advice_on_backends(bool has_host_backend, bool has_gpu_backend,
                                              c10::Device device) {
  const std::string remedy = " Pass \"cpu:gloo,cuda:nccl\" to init_process_group.";
  if (!has_host_backend) {
    return "The process group has NCCL alone. If a rank is slow or dies, NCCL's watchdog aborts "
           "the others after the group's own timeout, which shoal's `timeout` cannot extend." +
           remedy;
  }
  if (device.is_cuda() && !has_gpu_backend) {
    return "The ranks have no NCCL, so each step sends the whole sum through the host." + remedy;
  }
  return std::nullopt;
}

}  // namespace shoal::detail
