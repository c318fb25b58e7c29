#include "src/clipping/backends/choice.h"

#include <ATen/ATen.h>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/clipping/backends/cpu/backend.h"
#include "src/clipping/backends/device.h"
#include "src/compat/device.h"
#include "src/compat/full_precision.h"
#include "src/compat/widening_products.h"

namespace shoal::clipping {
namespace {

// Large enough for the kernels that real layers get.
constexpr std::int64_t kTrialSize = 128;

// Whether these products give the square of `value`, with an operand that has it on its diagonal.
bool multiplies_exactly(Products products, at::ScalarType type, double value, at::Device device) {
  const DeviceBackend backend(products);
  const at::Tensor operand = at::eye(kTrialSize, at::device(device).dtype(type)) * value;
  const at::Tensor both = operand.expand({2, -1, -1}).contiguous();
  const at::Tensor sum = at::zeros_like(operand, at::kFloat);
  backend.add_product(sum, operand, operand);
  const at::Tensor found = at::stack({sum, backend.inner_products(both, both).values[1]});
  return found.diagonal(0, 1, 2).eq(value * value).all().item<bool>();
}

// A variable of the driver's can turn TF32 on unseen, and an old GPU has no bf16 products.
Products try_products(at::Device device) {
  const compat::FullPrecision full_precision;
  Products products;
  // Its square is exact in float32, and it needs one bit more than TF32 has.
  products.round_float32 = !multiplies_exactly({}, at::kFloat, 1 + 0x1p-11, device);
  try {
    products.take_bfloat16 =
        multiplies_exactly({.take_bfloat16 = true}, at::kBFloat16, 1 + 0x1p-7, device);
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error&) {
    products.take_bfloat16 = false;
  }
  if (!products.take_bfloat16) {
    warn(detail::text("Matrix products on ", device,
                      " give no float32 result for bf16 operands. If the model uses bf16, clipping "
                      "is exact, but slower than on a GPU that has them."));
  }
  return products;
}

}  // namespace

const Backend& plain_backend(at::Device device) {
  static const CpuBackend for_cpu(/*takes_bfloat16=*/false);
  static const DeviceBackend for_device(Products{});
  return compat::is_treated_as_device(device) ? static_cast<const Backend&>(for_device) : for_cpu;
}

std::unique_ptr<const Backend> BackendChoice::for_device(at::Device device) {
  if (!compat::is_treated_as_device(device)) {
    return std::make_unique<CpuBackend>(compat::has_bfloat16_tiles());
  }
  if (device.is_cpu()) {
    compat::add_widening_products_to_cpu();
  }
  const bool allows_tf32 = compat::allows_tf32_products();
  if (const std::pair setting(device, allows_tf32); tried_ != setting) {
    products_ = try_products(device);
    products_.round_float32 = products_.round_float32 || allows_tf32;
    tried_ = setting;
  }
  return std::make_unique<DeviceBackend>(products_);
}

}  // namespace shoal::clipping
