// A stand-in for CUDA's driver runs the kernel's own source, one thread after another.

#include "src/mechanism/gpu/noise_kernel.h"

#include <torch/torch.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string_view>

#include "privacy/noise/job_core.h"
#include "src/mechanism/gpu/kernel_compiler.h"
#include "tests/support/warnings.h"

namespace {

struct {
  unsigned x = 0;
} gridDim, blockDim, blockIdx, threadIdx;

// NOLINTNEXTLINE(readability-identifier-naming): CUDA's name.
unsigned long long atomicAdd(unsigned long long* counter, unsigned long long step) {
  return (*counter += step) - step;
}

}  // namespace

// NOLINTBEGIN(clang-diagnostic-reserved-macro-identifier)
#define __device__
#define __global__
#include "src/mechanism/gpu/noise_kernel.cu"
#undef __device__
#undef __global__
// NOLINTEND(clang-diagnostic-reserved-macro-identifier)

namespace shoal::detail {
namespace {

struct FakeGpu {
  // The call that returns an error.
  std::string_view failing;
  bool skips_a_thread = false;
  // In place of the true count of values that are left for the host.
  std::optional<Count> reported_count;
  int contexts_entered = 0;
  int architecture = 0;
  void* launched_on = nullptr;

  int status(std::string_view call) const { return call == failing ? 700 : 0; }
} gpu;

int launch_on_host(void* function, unsigned groups, unsigned /*groups_y*/, unsigned /*groups_z*/,
                   unsigned threads, unsigned /*threads_y*/, unsigned /*threads_z*/,
                   unsigned /*shared_bytes*/, void* stream, void** arguments, void** /*extra*/) {
  REQUIRE(gpu.contexts_entered == 1);
  gpu.launched_on = stream;
  gridDim.x = groups;
  blockDim.x = threads;
  void* const values = *static_cast<void**>(arguments[0]);
  const auto& job = *static_cast<const NoiseJob*>(arguments[1]);
  auto* const left = *static_cast<Count**>(arguments[2]);
  const Count capacity = *static_cast<const std::int64_t*>(arguments[3]);
  for (blockIdx.x = 0; blockIdx.x < groups; ++blockIdx.x) {
    for (threadIdx.x = gpu.skips_a_thread ? 1 : 0; threadIdx.x < threads; ++threadIdx.x) {
      if (std::string_view(static_cast<const char*>(function)) == "add_noise_to_floats") {
        add_noise_to_floats(static_cast<float*>(values), job, left, capacity);
      } else {
        add_noise_to_doubles(static_cast<double*>(values), job, left, capacity);
      }
    }
  }
  *left = gpu.reported_count.value_or(*left);
  return gpu.status("launch");
}

CudaDriver fake_driver() {
  CudaDriver driver;
  driver.get_device = [](int*, int) { return gpu.status("device"); };
  driver.get_attribute = [](int* value, int attribute, int) {
    *value = attribute == CudaDriver::kMajorCapability ? 8 : 6;
    return 0;
  };
  driver.retain_context = [](void**, int) { return gpu.status("context"); };
  driver.push_context = [](void*) {
    ++gpu.contexts_entered;
    return 0;
  };
  driver.pop_context = [](void**) {
    --gpu.contexts_entered;
    return 0;
  };
  driver.load_module = [](void**, const void*) { return gpu.status("module"); };
  driver.get_function = [](void** function, void*, const char* name) {
    *function = const_cast<char*>(name);
    return gpu.status("function");
  };
  driver.launch = launch_on_host;
  driver.error_text = [](int, const char** text) {
    *text = "planted";
    return 0;
  };
  return driver;
}

NoiseKernel::Platform fake_platform(const FakeGpu& state = {}) {
  gpu = state;
  const auto compile = [](int architecture) {
    gpu.architecture = architecture;
    return std::string();
  };
  return {fake_driver, compile, [](at::Device) -> void* { return &gpu; }};
}

void check_warns_and_loads_nothing(const NoiseKernel::Platform& platform, const char* reason) {
  const testing::CapturedWarnings warnings;
  CHECK(!NoiseKernel::load(at::kCPU, platform));
  REQUIRE(warnings.count("noise kernel could not be loaded") == 1);
  CHECK_THAT(warnings.messages()[0], Catch::Matchers::ContainsSubstring(reason));
  CHECK(gpu.contexts_entered == 0);
}

}  // namespace

TEST_CASE("the kernel is launched on the current stream, and adds the CPU's noise") {
  const NoiseKernel kernel = NoiseKernel::load(at::kCPU, fake_platform()).value();
  CHECK(gpu.architecture == 86);
  const Key key = Key::insecure_from_seed(4);
  const std::array weights{1.0, -0.9};
  for (const std::int64_t count : {1, 4095, 20'011}) {
    const NoiseRequest request{
        .step = 7, .offset = 301, .stddev = 2, .scale = 0.25, .weights = weights};
    std::vector<double> expected(count, 3);
    const at::Tensor found = at::tensor(expected, at::kDouble);
    add_noise(expected, key, request);
    kernel.add_to(found, key, request);
    CHECK(found.equal(at::tensor(expected, at::kDouble)));
  }
  CHECK(gpu.launched_on == &gpu);

  gpu.reported_count = 1000;
  CHECK_THROWS_WITH(kernel.add_to(at::zeros({4}), key, {.stddev = 1}),
                    Catch::Matchers::ContainsSubstring("undecided"));

  gpu.failing = "launch";
  CHECK_THROWS_WITH(kernel.add_to(at::zeros({4}), key, {.stddev = 1}),
                    Catch::Matchers::ContainsSubstring("planted"));
}

TEST_CASE("a kernel that cannot be loaded, or gives other noise, is left with a warning") {
  for (const char* call : {"device", "context", "module", "function", "launch"}) {
    check_warns_and_loads_nothing(fake_platform({.failing = call}), "error 700, planted");
  }
  check_warns_and_loads_nothing(fake_platform({.skips_a_thread = true}), "not the CPU's");
  // Values that are left, but never handed over, would be released without noise.
  check_warns_and_loads_nothing(fake_platform({.reported_count = 0}), "not the CPU's");

  NoiseKernel::Platform without_nvrtc = fake_platform();
  without_nvrtc.compile = [](int target) { return compile_noise_kernel("libabsent.so", target); };
  check_warns_and_loads_nothing(without_nvrtc, "libabsent.so");
}

}  // namespace shoal::detail
