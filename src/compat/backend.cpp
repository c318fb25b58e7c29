#include "src/compat/backend.h"

#include <ATen/Context.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "privacy/base/require.h"

namespace shoal::compat {
namespace {

template <typename Options>
Options limited_to(Backend::Timeout timeout) {
  Options options;
  options.timeout = timeout;
  return options;
}

}  // namespace

Backend::Backend(c10::intrusive_ptr<c10d::Backend> backend)
    : backend_(std::make_shared<c10::intrusive_ptr<c10d::Backend>>(std::move(backend))) {}

c10d::Backend& Backend::bound_to(const at::Tensor& tensor) const {
  c10d::Backend& backend = **backend_;
  // The NCCL backend of newer releases connects when it is given its GPU.
  if (tensor.is_cuda() && !backend.getBoundDeviceId() && backend.getBackendName() == "nccl2") {
    backend.setBoundDeviceId(tensor.device());
  }
  return backend;
}

void Backend::sum(const at::Tensor& tensor, Timeout timeout) const {
  std::vector<at::Tensor> tensors{tensor};
  bound_to(tensor).allreduce(tensors, limited_to<c10d::AllreduceOptions>(timeout))->wait(timeout);
}

void Backend::broadcast(const at::Tensor& tensor, Timeout timeout) const {
  std::vector<at::Tensor> tensors{tensor};
  bound_to(tensor).broadcast(tensors, limited_to<c10d::BroadcastOptions>(timeout))->wait(timeout);
}

void Backend::sum_into_slice(at::Tensor whole, at::Tensor slice, Timeout timeout) const {
  if (!whole.is_cuda()) {
    // Gloo's reduce-scatter is this all-reduce, on a copy.
    sum(whole, timeout);
    return;
  }
  const auto options = limited_to<c10d::ReduceScatterOptions>(timeout);
  bound_to(whole)._reduce_scatter_base(slice, whole, options)->wait(timeout);
}

void Backend::gather_slices(at::Tensor whole, at::Tensor slice, Timeout timeout) const {
  const auto options = limited_to<c10d::AllgatherOptions>(timeout);
  bound_to(whole)._allgather_base(whole, slice, options)->wait(timeout);
}

void Backend::barrier() const {
  (*backend_)->barrier()->wait();
}

Group describe_group(const c10::intrusive_ptr<c10d::ProcessGroup>& process_group) {
  detail::require(static_cast<bool>(process_group), "process_group must not be null");
  Group group{.rank = process_group->getRank(),
              .size = process_group->getSize(),
              .bound_device = process_group->getBoundDeviceId()};
  for (const at::Device& device : process_group->getDeviceTypes()) {
    auto backend = process_group->getBackend(device.type());
    if (device.is_cpu()) {
      group.backends.host.emplace(std::move(backend));
    } else if (device.is_cuda() && backend->getBackendName() != "gloo") {
      group.backends.gpu.emplace(std::move(backend));
    }
  }
  return group;
}

int gpu_count() {
  return at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0;
}

int current_gpu() {
  return c10::impl::VirtualGuardImpl(at::kCUDA).getDevice().index();
}

}  // namespace shoal::compat
