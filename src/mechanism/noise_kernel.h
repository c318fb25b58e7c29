#pragma once

struct CUstream_st;

namespace shoal::detail {

struct NoiseJob;

// Queues the job on a stream of the current device, without waiting. `values` is device memory.
// Throws std::runtime_error if the launch fails.
void launch_noise_kernel(float* values, const NoiseJob& job, CUstream_st* stream);
void launch_noise_kernel(double* values, const NoiseJob& job, CUstream_st* stream);

}  // namespace shoal::detail
