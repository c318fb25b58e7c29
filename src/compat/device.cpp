#include "src/compat/device.h"

#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "privacy/base/require.h"

namespace shoal::compat {

bool is_treated_as_device(at::Device device) {
  const char* const variable = std::getenv("SHOAL_BACKEND");
  const std::string_view name = variable == nullptr ? "" : variable;
  detail::require(name.empty() || name == "cpu" || name == "device",
                  "SHOAL_BACKEND must be 'cpu' or 'device', got '", name,
                  "'. Unset it to let the tensors' device decide.");
  return !device.is_cpu() || name == "device";
}

bool allows_tf32_products() {
  // The older allowTF32CuBLAS() throws once the user has mixed old and new settings.
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
}

int cuda_major_version() {
  return static_cast<int>(at::Context::versionCUDART() / 1000);
}

std::filesystem::path libtorch_directory() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&at::globalContext), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

void* current_stream_handle(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device).native_handle();
}

std::vector<std::int64_t> integers_of(const at::Tensor& tensor) {
  const at::Tensor values = tensor.to(at::kCPU, at::kLong).contiguous();
  const auto* const first = values.const_data_ptr<std::int64_t>();
  return {first, first + values.numel()};
}

void wait_for_current_stream(at::Device device) {
  if (!device.is_cpu()) {
    c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
  }
}

at::Tensor sent_to(at::Device device, const at::Tensor& values) {
  // The driver has read memory that is not pinned by the time that the call returns.
  return values.to(values.options().device(device), /*non_blocking=*/true);
}

struct HostTransfer::Cargo {
  std::vector<at::Tensor> waiting;
  std::int64_t count = 0;
  at::Tensor arrived;
};

HostTransfer::Ticket HostTransfer::add(const at::Tensor& tensor) {
  Ticket ticket;
  ticket.cargo_ = next_.lock();
  if (!ticket.cargo_ || ticket.cargo_->waiting.empty() ||
      ticket.cargo_->waiting[0].device() != tensor.device()) {
    next_ = ticket.cargo_ = std::make_shared<Cargo>();
  }
  ticket.cargo_->waiting.push_back(tensor.flatten().to(at::kDouble));
  ticket.first_ = ticket.cargo_->count;
  ticket.count_ = tensor.numel();
  ticket.cargo_->count += ticket.count_;
  return ticket;
}

std::vector<double> HostTransfer::Ticket::values() const {
  if (!cargo_->arrived.defined()) {
    // A copy on the CPU too, so that a count of operators sees this wait there.
    cargo_->arrived =
        at::cat(cargo_->waiting).to(at::kCPU, at::kDouble, /*non_blocking=*/false, /*copy=*/true);
    cargo_->waiting.clear();
  }
  const double* const first = static_cast<const double*>(cargo_->arrived.const_data_ptr()) + first_;
  return {first, first + count_};
}

}  // namespace shoal::compat
