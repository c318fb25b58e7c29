#pragma once

// Work on a device, which runs behind the host. Each wait for it leaves it idle afterwards.

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <memory>
#include <vector>

namespace shoal::compat {

// Whether tensors there get the code that is written for devices. SHOAL_BACKEND=device makes that
// so for the CPU too. Throws std::invalid_argument for an unknown value of that variable.
bool is_treated_as_device(at::Device device);

// Whether the user lets float32 matrix products on a GPU round their operands to TF32.
bool allows_tf32_products();

// Of the CUDA that LibTorch was built with. Throws c10::Error for a LibTorch without any.
int cuda_major_version();
std::filesystem::path libtorch_directory();
// The cudaStream_t that is current on a GPU.
void* current_stream_handle(at::Device device);
void wait_for_current_stream(at::Device device);

// A small tensor of the host's, on `device`, without a wait.
at::Tensor sent_to(at::Device device, const at::Tensor& values);

// The values of an integer tensor, in row-major order. It waits for the device.
std::vector<std::int64_t> integers_of(const at::Tensor& tensor);

// Brings small tensors of one device to the host together, in one wait.
class HostTransfer {
  struct Cargo;

 public:
  class Ticket {
   public:
    // In row-major order. If they have not arrived, it waits, for all that was added so far.
    std::vector<double> values() const;

   private:
    friend class HostTransfer;

    std::shared_ptr<Cargo> cargo_;
    std::int64_t first_ = 0;
    std::int64_t count_ = 0;
  };

  Ticket add(const at::Tensor& tensor);

 private:
  std::weak_ptr<Cargo> next_;
};

}  // namespace shoal::compat
