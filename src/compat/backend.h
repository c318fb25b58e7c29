#pragma once

// The collectives of c10d.

#include <ATen/core/Tensor.h>
#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <memory>
#include <optional>

namespace c10d {
class Backend;
class ProcessGroup;
}  // namespace c10d

namespace shoal::compat {

// Gloo or NCCL. Each call takes contiguous tensors on the backend's device, and waits for the
// result. It throws if a rank died, or did not answer in time.
class Backend {
 public:
  using Timeout = std::chrono::milliseconds;

  explicit Backend(c10::intrusive_ptr<c10d::Backend> backend);

  void sum(const at::Tensor& tensor, Timeout timeout) const;
  // From rank 0.
  void broadcast(const at::Tensor& tensor, Timeout timeout) const;
  // `slice` is this rank's part of `whole`.
  void sum_into_slice(at::Tensor whole, at::Tensor slice, Timeout timeout) const;
  void gather_slices(at::Tensor whole, at::Tensor slice, Timeout timeout) const;
  void barrier() const;

  const c10::intrusive_ptr<c10d::Backend>& native() const { return *backend_; }

 private:
  c10d::Backend& bound_to(const at::Tensor& tensor) const;

  // Shared, so that this header needs none of c10d's.
  std::shared_ptr<c10::intrusive_ptr<c10d::Backend>> backend_;
};

struct Backends {
  // Either may be missing. Tensors pass through the other's device then.
  std::optional<Backend> host;
  std::optional<Backend> gpu;
};

struct Group {
  int rank = 0;
  int size = 1;
  Backends backends;
  std::optional<at::Device> bound_device;
};

// Throws std::invalid_argument for a null group.
Group describe_group(const c10::intrusive_ptr<c10d::ProcessGroup>& process_group);

int gpu_count();
int current_gpu();

}  // namespace shoal::compat
