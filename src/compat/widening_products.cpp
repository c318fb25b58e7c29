#include "src/compat/widening_products.h"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/CPUBlas.h>
#include <torch/library.h>

#include <mutex>
#include <string>

namespace shoal::compat {
namespace {

void require_widening(const at::Tensor& left, const at::Tensor& right, at::ScalarType result) {
  const at::ScalarType type = left.scalar_type();
  const bool widens = result == at::kFloat && (type == at::kBFloat16 || type == at::kHalf);
  TORCH_CHECK(type == right.scalar_type() && (widens || result == type),
              "out_dtype must be the operands' type, or float32 for 16-bit operands, got ", result,
              " for ", type, " and ", right.scalar_type());
}

at::Tensor widening_mm(const at::Tensor& left, const at::Tensor& right, at::ScalarType type) {
  require_widening(left, right, type);
  return at::mm(left.to(type), right.to(type));
}

at::Tensor widening_bmm(const at::Tensor& left, const at::Tensor& right, at::ScalarType type) {
  require_widening(left, right, type);
  return at::bmm(left.to(type), right.to(type));
}

at::Tensor widening_addmm(const at::Tensor& start, const at::Tensor& left, const at::Tensor& right,
                          at::ScalarType type, const at::Scalar& beta, const at::Scalar& alpha) {
  require_widening(left, right, type);
  return at::addmm(start.to(type), left.to(type), right.to(type), beta, alpha);
}

at::Tensor& widening_addmm_out(const at::Tensor& start, const at::Tensor& left,
                               const at::Tensor& right, at::ScalarType type, const at::Scalar& beta,
                               const at::Scalar& alpha, at::Tensor& result) {
  require_widening(left, right, type);
  return at::addmm_out(result, start.to(type), left.to(type), right.to(type), beta, alpha);
}

// oneDNN may be built without these kernels, or be held to older instructions.
bool tiles_work() {
  constexpr std::uint16_t kOne = 0x3F80;
  const std::uint16_t left[] = {kOne, kOne};
  const std::uint32_t right = std::uint32_t{kOne} << 16 | kOne;
  float sum = 0;
  try {
    multiply_tile({1, 1, 2, left, 2, &right, 1, &sum, 1, false});
    end_tiles();
  } catch (const std::exception&) {
    return false;
  }
  return sum == 2;
}

}  // namespace

void add_widening_products_to_cpu() {
  static std::mutex mutex;
  // Never destroyed, as the dispatcher may be gone first.
  static auto* const library =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, "shoal", 0);
  const std::scoped_lock lock(mutex);
  const auto add = [](const std::string& name, const char* overload, auto* kernel) {
    if (!c10::Dispatcher::singleton()
             .findSchemaOrThrow(("aten::" + name).c_str(), overload)
             .hasKernelForDispatchKey(c10::DispatchKey::CPU)) {
      library->impl((name + "." + overload).c_str(), kernel);
    }
  };
  add("mm", "dtype", widening_mm);
  add("bmm", "dtype", widening_bmm);
  add("addmm", "dtype", widening_addmm);
  add("addmm", "dtype_out", widening_addmm_out);
}

bool has_bfloat16_tiles() {
#ifdef __x86_64__
  if (!at::globalContext().userEnabledMkldnn() || !__builtin_cpu_supports("avx512bf16")) {
    return false;
  }
#endif
  static const bool works = tiles_work();
  return works;
}

void multiply_tile(const TileProduct& tile) {
  at::native::cpublas::brgemm(tile.rows, tile.columns, tile.inner, tile.left_stride,
                              tile.right_stride, tile.result_stride, tile.add,
                              reinterpret_cast<const at::BFloat16*>(tile.left),
                              reinterpret_cast<const at::BFloat16*>(tile.right), tile.result,
                              /*is_vnni=*/true);
}

void end_tiles() {
  at::native::cpublas::brgemm_release(/*is_vnni=*/true);
}

}  // namespace shoal::compat
