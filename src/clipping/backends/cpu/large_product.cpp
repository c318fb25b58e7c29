#include "src/clipping/backends/cpu/large_product.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>

#include "src/clipping/backends/cpu/float_products.h"
#include "src/compat/parallel.h"

namespace shoal::clipping {
namespace {

// A block of the left operand stays in a core's own cache, and one of the right in the shared one.
constexpr std::int64_t kBlockHeight = 16 * kStripWidth;
constexpr std::int64_t kBlockDepth = 256;
constexpr std::int64_t kBlockWidth = 2048;

// Few rows would not repay a copy of the right operand.
bool is_short_product(const at::Tensor& target, const at::Tensor& second) {
  return target.size(0) <= kBlockHeight / 2 && second.stride(-1) == 1 &&
         second.size(-1) % kWidestVector == 0;
}

// Its runs are short, as the right operand's rows may all share the cache's sets.
void add_short_product(const at::Tensor& target, const at::Tensor& first,
                       const at::Tensor& second) {
  const std::int64_t depth = second.size(0);
  const std::vector<std::int64_t> rows = offsets_of(first.size(1), first.stride(1));
  const std::vector<std::int64_t> steps = offsets_of(depth, first.stride(0));
  const std::int64_t grain = kMultiplicationsForOneThread / (first.numel() * kWidestVector + 1) + 1;
  compat::in_parallel(second.size(1) / kWidestVector, grain, [&](auto begin, auto end) {
    const std::int64_t column = begin * kWidestVector;
    multiply({values_at(first), rows, steps},
             {values_at(second) + column, depth, (end - begin) * kWidestVector, second.stride(0)},
             {values_at(target) + column, target.stride(0), /*add=*/true, kBlockDepth / 4});
  });
}

// The left operand, which is copied block by block. A tile then reads its values in order: from one
// strip, or else from rows that were in order already.
class LeftBlocks {
 public:
  LeftBlocks(const at::Tensor& first, const at::Tensor& factors)
      : first_(first),
        is_in_strips_(factors.defined() || first.stride(0) != 1),
        factors_(is_in_strips_ && !factors.defined() ? at::ones({first.size(0)}, at::kFloat)
                                                     : factors),
        rows_(is_in_strips_
                  ? offsets_of({{kBlockHeight / kStripWidth, kStripWidth}, {kStripStride, 1}})
                  : offsets_of(kBlockHeight, kRowStride)),
        steps_(offsets_of(kBlockDepth, is_in_strips_ ? kStripWidth : 1)) {}

  static at::Tensor room() { return at::empty({kBlockHeight * kRowStride}, at::kFloat); }

  Gathered copy(std::int64_t top, std::int64_t height, std::int64_t start, std::int64_t depth,
                float* room) const {
    const float* const corner = values_at(first_, start) + top * first_.stride(1);
    if (is_in_strips_) {
      copy_in_strips({corner, depth, height, first_.stride(0)}, first_.stride(1),
                     values_at(factors_, start), room, kStripStride);
    } else {
      copy_matrix({corner, height, depth, first_.stride(1)}, 1, room, kRowStride);
    }
    return {room, Offsets(rows_).first(height), steps_};
  }

 private:
  // An odd number of cache lines spreads them over the cache's sets.
  static constexpr std::int64_t kRowStride = kBlockDepth + kWidestVector;
  static constexpr std::int64_t kStripStride = kBlockDepth * kStripWidth + kWidestVector;

  const at::Tensor& first_;
  bool is_in_strips_;
  at::Tensor factors_;
  std::vector<std::int64_t> rows_;
  std::vector<std::int64_t> steps_;
};

}  // namespace

void add_float_product(const at::Tensor& target, const at::Tensor& first, const at::Tensor& second,
                       const at::Tensor& factors) {
  if (is_short_product(target, second)) {
    add_short_product(target, factors.defined() ? first * factors : first, second);
    return;
  }
  const LeftBlocks left(first, factors);
  const std::int64_t height = target.size(0);
  for (std::int64_t column = 0; column < target.size(1); column += kBlockWidth) {
    const std::int64_t width = std::min(kBlockWidth, target.size(1) - column);
    for (std::int64_t start = 0; start < second.size(0); start += kBlockDepth) {
      const std::int64_t depth = std::min(kBlockDepth, second.size(0) - start);
      const Panels panels(light_view(second, {depth, width}, second.strides(),
                                     start * second.stride(0) + column * second.stride(1)));
      const auto add_rows = [&](std::int64_t begin, std::int64_t end) {
        const at::Tensor room = LeftBlocks::room();
        const std::int64_t bottom = std::min(end * kStripWidth, height);
        for (std::int64_t top = begin * kStripWidth; top < bottom; top += kBlockHeight) {
          panels.multiply_alone(
              left.copy(top, std::min(kBlockHeight, bottom - top), start, depth, values_at(room)),
              {values_at(target, top) + column, target.stride(0), /*add=*/true});
        }
      };
      compat::in_parallel(parts_of(height, kStripWidth),
                          kMultiplicationsForOneThread / (kStripWidth * depth * width) + 1,
                          add_rows);
    }
  }
}

// Where MKL has AVX-512 too, the kernel gains little, so each thread must have ample work. It has
// little use for narrow targets.
bool float_product_beats_blas(const at::Tensor& target, const at::Tensor& second) {
  if (floats_in_vector() != kWidestVector || target.stride(1) != 1 ||
      target.stride(0) < target.size(1) || second.numel() == 0) {
    return false;
  }
  const std::int64_t rows_each = target.size(0) / at::get_num_threads();
  if (blas_lacks_wide_vectors()) {
    return target.size(1) >= kWidestVector &&
           (is_short_product(target, second) || rows_each >= 2 * kStripWidth);
  }
  return target.size(1) >= 4 * kWidestVector && rows_each >= kBlockHeight;
}

}  // namespace shoal::clipping
