// NVRTC compiles this when a GPU first needs noise.

#include "privacy/noise/job_core.h"

using shoal::detail::NoiseJob;

// The type that atomicAdd takes.
using Count = unsigned long long;

// A thread makes its ChaCha20 blocks in registers, and uses them up at once. `left` gets the number
// of values that are left for the host, and then the indices of up to `capacity` of them.
template <typename Real>
__device__ void run_tasks(Real* values, const NoiseJob& job, Count* left, Count capacity) {
  const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;
  const std::int64_t first = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (std::int64_t task = first; task < task_count(job); task += threads) {
    run_task(values, job, task, [&](std::int64_t index) {
      if (const Count place = atomicAdd(left, Count{1}); place < capacity) {
        left[1 + place] = index;
      }
    });
  }
}

extern "C" __global__ void add_noise_to_floats(float* values, const NoiseJob job, Count* left,
                                               Count capacity) {
  run_tasks(values, job, left, capacity);
}

extern "C" __global__ void add_noise_to_doubles(double* values, const NoiseJob job, Count* left,
                                                Count capacity) {
  run_tasks(values, job, left, capacity);
}
