#pragma once

namespace shoal::detail {

// The calls of CUDA's driver that shoal needs, declared here so that it builds without CUDA's
// toolkit. Each returns 0 on success.
struct CudaDriver {
  // Throws std::runtime_error where there is none.
  static CudaDriver load();
  // Throws std::runtime_error, unless `status` is 0.
  void check(int status) const;

  static constexpr int kMajorCapability = 75;
  static constexpr int kMinorCapability = 76;

  int (*get_device)(int* device, int ordinal){};
  int (*get_attribute)(int* value, int attribute, int device){};
  int (*retain_context)(void** context, int device){};
  int (*push_context)(void* context){};
  int (*pop_context)(void** context){};
  int (*load_module)(void** module, const void* code){};
  int (*get_function)(void** function, void* module, const char* name){};
  int (*launch)(void* function, unsigned groups_x, unsigned groups_y, unsigned groups_z,
                unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                void* stream, void** arguments, void** extra){};
  int (*error_text)(int status, const char** text){};
};

}  // namespace shoal::detail
