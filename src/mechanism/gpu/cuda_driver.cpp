#include "src/mechanism/gpu/cuda_driver.h"

#include "privacy/base/require.h"
#include "src/mechanism/gpu/shared_library.h"

namespace shoal::detail {

CudaDriver CudaDriver::load() {
  const SharedLibrary library("libcuda.so.1");
  CudaDriver driver;
  library.find("cuDeviceGet", driver.get_device);
  library.find("cuDeviceGetAttribute", driver.get_attribute);
  library.find("cuDevicePrimaryCtxRetain", driver.retain_context);
  library.find("cuCtxPushCurrent_v2", driver.push_context);
  library.find("cuCtxPopCurrent_v2", driver.pop_context);
  library.find("cuModuleLoadData", driver.load_module);
  library.find("cuModuleGetFunction", driver.get_function);
  library.find("cuLaunchKernel", driver.launch);
  library.find("cuGetErrorString", driver.error_text);
  return driver;
}

void CudaDriver::check(int status) const {
  if (status != 0) {
    const char* reason = nullptr;
    error_text(status, &reason);
    throw std::runtime_error(
        text("CUDA's driver gave error ", status, ", ", reason != nullptr ? reason : "unknown"));
  }
}

}  // namespace shoal::detail
