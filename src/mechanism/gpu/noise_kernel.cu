// NVRTC compiles this when a GPU first needs noise.

#include "privacy/noise/chacha_core.h"

using shoal::detail::NoiseJob;

// A thread makes its ChaCha20 blocks in registers, and uses them up at once.
template <typename Real>
__device__ void run_tasks(Real* values, const NoiseJob& job) {
  const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;
  const std::int64_t first = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (std::int64_t task = first; task < task_count(job); task += threads) {
    run_task(values, job, task);
  }
}

extern "C" __global__ void add_noise_to_floats(float* values, const NoiseJob job) {
  run_tasks(values, job);
}

extern "C" __global__ void add_noise_to_doubles(double* values, const NoiseJob job) {
  run_tasks(values, job);
}
