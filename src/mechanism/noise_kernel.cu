#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "privacy/noise/chacha_core.h"
#include "src/mechanism/noise_kernel.h"

namespace shoal::detail {
namespace {

constexpr int kThreadsPerGroup = 256;
constexpr std::int64_t kMaxGroups = 65'535;

// A thread makes its ChaCha20 blocks in registers, and uses them up at once.
template <typename Real>
__global__ void __launch_bounds__(kThreadsPerGroup) noise_kernel(Real* values, const NoiseJob job) {
  const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;
  const std::int64_t first = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (std::int64_t task = first; task < task_count(job); task += threads) {
    run_task(values, job, task);
  }
}

template <typename Real>
void launch(Real* values, const NoiseJob& job, cudaStream_t stream) {
  const auto groups =
      static_cast<unsigned>(std::min(task_count(job) / kThreadsPerGroup + 1, kMaxGroups));
  noise_kernel<<<groups, kThreadsPerGroup, 0, stream>>>(values, job);
  // A launch that failed unnoticed would release the sum without noise.
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(std::string("the noise kernel did not start: ") +
                             cudaGetErrorString(error) +
                             "; check that shoal was built for this GPU's architecture");
  }
}

}  // namespace

void launch_noise_kernel(float* values, const NoiseJob& job, CUstream_st* stream) {
  launch(values, job, stream);
}

void launch_noise_kernel(double* values, const NoiseJob& job, CUstream_st* stream) {
  launch(values, job, stream);
}

}  // namespace shoal::detail
