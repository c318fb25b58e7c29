#include "src/independence/dropout_masks.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "src/compat/device.h"
#include "src/compat/memory.h"
#include "src/compat/parallel.h"

namespace shoal::independence {
namespace {

constexpr std::int64_t kMaskValuesForOneThread = 32'768;

// The word at `position` of the SplitMix64 sequence that starts from `seed`.
std::uint64_t word_at(std::uint64_t seed, std::int64_t position) {
  std::uint64_t word = seed + static_cast<std::uint64_t>(position + 1) * 0x9e3779b97f4a7c15;
  word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
  word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
  return word ^ (word >> 31);
}

// Rows lie along the last dimension, and `sizes` are those of the others.
std::uint64_t seed_of_row(std::uint64_t seed, std::int64_t row, at::IntArrayRef sizes) {
  for (auto size = sizes.rbegin(); size != sizes.rend(); row /= *size++) {
    seed = word_at(seed, row % *size);
  }
  return seed;
}

void fill_mask(const at::Tensor& mask, double chance) {
  const auto seed = static_cast<std::uint64_t>(at::empty({}, at::kLong).random_().item().toLong());
  const auto threshold = static_cast<std::uint64_t>(std::llround(std::ldexp(chance, 32)));
  const bool in_place = mask.is_contiguous() && mask.scalar_type() == at::kFloat;
  const at::Tensor values = in_place ? mask : at::empty(mask.sizes(), at::kFloat);
  auto* const first = values.mutable_data_ptr<float>();
  const std::int64_t width = mask.size(-1);
  const at::IntArrayRef row_sizes = mask.sizes().slice(0, mask.dim() - 1);

  const auto fill_rows = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      const std::uint64_t row_seed = seed_of_row(seed, row, row_sizes);
      float* const out = first + row * width;
      // Each word gives two values. The last of an odd row is written twice.
      for (std::int64_t column = 0; column < width; column += 2) {
        const std::uint64_t word = word_at(row_seed, column);
        out[std::min(column + 1, width - 1)] = static_cast<float>((word >> 32) < threshold);
        out[column] = static_cast<float>((word & UINT32_MAX) < threshold);
      }
    }
  };
  compat::in_parallel(mask.numel() / width, kMaskValuesForOneThread / width + 1, fill_rows);
  if (!in_place) {
    mask.copy_(values);
  }
}

bool draws_a_mask(const compat::OperatorCall& call) {
  if (call.op().name != "bernoulli_") {
    return false;
  }
  const at::Tensor& mask = call.arguments()[0].toTensor();
  const c10::IValue& chance = call.arguments()[1];
  return chance.isDouble() && chance.toDouble() >= 0 && chance.toDouble() <= 1 &&
         call.argument("generator")->isNone() && !compat::is_treated_as_device(mask.device()) &&
         !compat::is_wrapper(mask) && compat::is_plainly_strided(mask) &&
         mask.is_non_overlapping_and_dense() && !mask.requires_grad() && mask.dim() > 1 &&
         mask.numel() > 0;
}

}  // namespace

bool draw_mask_by_coordinates(compat::OperatorCall& call) {
  if (!draws_a_mask(call)) {
    return false;
  }
  const compat::NoInterception unseen;
  fill_mask(call.arguments()[0].toTensor(), call.arguments()[1].toDouble());
  call.finish_with({call.arguments()[0]});
  return true;
}

}  // namespace shoal::independence
