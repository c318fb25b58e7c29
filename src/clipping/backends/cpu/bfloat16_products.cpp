#include "src/clipping/backends/cpu/bfloat16_products.h"

#include <ATen/ATen.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "src/clipping/backends/cpu/kernels/kernels.h"
#include "src/clipping/backends/device.h"
#include "src/compat/parallel.h"

namespace shoal::clipping {
namespace {

// Sizes are padded to multiples of this, which fills the tiles, and keeps their kinds few.
constexpr std::int64_t kTileSide = 32;
// The columns of the right operand that are stored together.
constexpr std::int64_t kPanelWidth = 64;
// How much of the inner dimension is packed at a time.
constexpr std::int64_t kGramDepth = 512;
constexpr std::int64_t kSumDepth = 1024;
constexpr std::int64_t kSumHeight = 128;
// In words. Rows that lie a power of two apart would share the cache's sets.
constexpr std::int64_t kRowGap = 16;

std::int64_t padded_size(std::int64_t size) {
  return (size + kTileSide - 1) / kTileSide * kTileSide;
}

// Aligned to cache lines, and not cleared.
class PackedWords {
 public:
  explicit PackedWords(std::int64_t count)
      : memory_(c10::GetCPUAllocator()->allocate(count * sizeof(std::uint32_t))) {}

  std::uint32_t* at(std::int64_t word) const {
    return static_cast<std::uint32_t*>(memory_.get()) + word;
  }
  const std::uint16_t* values() const { return static_cast<const std::uint16_t*>(memory_.get()); }

 private:
  c10::DataPtr memory_;
};

struct NarrowRows {
  const std::uint16_t* data;
  std::int64_t count;
  std::int64_t stride;
};

// The last two dimensions of `tensor`, from `offset` values on.
NarrowRows narrow_rows(const at::Tensor& tensor, std::int64_t offset = 0) {
  return {static_cast<const std::uint16_t*>(tensor.const_data_ptr()) + offset, tensor.size(-2),
          tensor.stride(-2)};
}

// Copies `width` columns from `first` on, and pads both sides with zeros.
void copy_padded(const NarrowRows& rows, std::int64_t first, std::int64_t width,
                 std::uint32_t* result, std::int64_t result_stride) {
  for (std::int64_t row = 0; row < padded_size(rows.count); ++row) {
    auto* const target = reinterpret_cast<char*>(result + row * result_stride);
    const std::int64_t copied = row < rows.count ? width : 0;
    if (copied > 0) {
      std::memcpy(target, rows.data + row * rows.stride + first, 2 * copied);
    }
    std::memset(target + 2 * copied, 0, 2 * (padded_size(width) - copied));
  }
}

// Interleaves rows `row` and `row + 1`, which are zero past the last.
void pack_pair(const NarrowRows& rows, std::int64_t row, std::int64_t first, std::int64_t width,
               std::uint32_t* result) {
  static constexpr std::array<std::uint16_t, std::max(kSumHeight, kPanelWidth)> kNothing{};
  const auto line = [&](std::int64_t at) {
    return at < rows.count ? rows.data + at * rows.stride + first : kNothing.data();
  };
  interleave(line(row), line(row + 1), width, result);
}

// One thread's work on inner products.
class GramWorkspace {
 public:
  GramWorkspace(std::int64_t rows, std::int64_t columns)
      : left_(std::max(rows, columns) * kStride), right_(columns * kGramDepth / 2) {}

  // Writes the inner products over columns [begin, end) to the padded matrix `result`.
  void write(const NarrowRows& first, const NarrowRows& second, std::int64_t begin,
             std::int64_t end, float* result, MultiplyTile multiply) const {
    const std::int64_t columns = padded_size(second.count);
    for (std::int64_t start = begin; start < end; start += kGramDepth) {
      const std::int64_t width = std::min(kGramDepth, end - start);
      const std::int64_t words = padded_size(width) / 2;
      copy_padded(second, start, width, left_.at(0), kStride);
      for (std::int64_t column = 0; column < columns; column += kTileSide) {
        transpose(left_.at(column * kStride), kStride, kTileSide, words, right_.at(column * words),
                  kTileSide);
      }
      if (first.data != second.data || first.count != second.count) {
        copy_padded(first, start, width, left_.at(0), kStride);
      }
      for (std::int64_t column = 0; column < columns; column += kTileSide) {
        multiply({padded_size(first.count), kTileSide, 2 * words, left_.values(), 2 * kStride,
                  right_.at(column * words), kTileSide, result + column, columns,
                  /*add=*/start != begin});
      }
    }
  }

 private:
  static constexpr std::int64_t kStride = kGramDepth / 2 + kRowGap;

  PackedWords left_;
  PackedWords right_;
};

// Adds the products over rows [start, start + depth) to rows [top, bottom) of `target`. `panels`
// holds those rows of the right operand.
void add_rows(const at::Tensor& target, std::int64_t top, std::int64_t bottom,
              const NarrowRows& first, std::int64_t start, std::int64_t depth,
              const PackedWords& panels, MultiplyTile multiply) {
  constexpr std::int64_t kStride = kSumDepth / 2 + kRowGap;
  constexpr std::int64_t kPairs = kTileSide / 2;
  const PackedWords left(kSumHeight * kStride);
  std::array<std::uint32_t, kPairs * kSumHeight> pairs{};
  for (std::int64_t row = top; row < bottom; row += kSumHeight) {
    const std::int64_t height = std::min(kSumHeight, bottom - row);
    for (std::int64_t word = 0; word < depth / 2; word += kPairs) {
      for (std::int64_t pair = 0; pair < kPairs; ++pair) {
        pack_pair(first, start + 2 * (word + pair), row, height, &pairs[pair * kSumHeight]);
      }
      transpose(pairs.data(), kSumHeight, kPairs, padded_size(height), left.at(word), kStride);
    }
    float* const results = static_cast<float*>(target.data_ptr()) + row * target.stride(0);
    for (std::int64_t column = 0; column < target.size(1); column += kPanelWidth) {
      multiply({height, std::min(kPanelWidth, target.size(1) - column), depth, left.values(),
                2 * kStride, panels.at(column * depth / 2), kPanelWidth, results + column,
                target.stride(0), /*add=*/true});
    }
  }
  compat::end_tiles();
}

}  // namespace

at::Tensor bfloat16_inner_products(const at::Tensor& first, const at::Tensor& second,
                                   MultiplyTile multiply) {
  const std::int64_t rows = padded_size(first.size(1));
  const std::int64_t columns = padded_size(second.size(1));
  const std::int64_t width = first.size(2);
  const std::int64_t runs = (width + kCoarseRun - 1) / kCoarseRun;
  const at::Tensor sums = at::empty({first.size(0), runs, rows, columns}, at::kFloat);
  auto* const results = static_cast<float*>(sums.mutable_data_ptr());
  compat::in_parallel(first.size(0) * runs, 1, [&](std::int64_t begin, std::int64_t end) {
    const GramWorkspace workspace(rows, columns);
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t start = task % runs * kCoarseRun;
      workspace.write(narrow_rows(first, task / runs * first.stride(0)),
                      narrow_rows(second, task / runs * second.stride(0)), start,
                      std::min(start + kCoarseRun, width), results + task * rows * columns,
                      multiply);
    }
    compat::end_tiles();
  });
  return (runs == 1 ? sums.squeeze(1) : sums.sum(1))
      .narrow(1, 0, first.size(1))
      .narrow(2, 0, second.size(1))
      .contiguous();
}

void add_bfloat16_product(const at::Tensor& target, const at::Tensor& first,
                          const at::Tensor& second, MultiplyTile multiply) {
  const std::int64_t height = target.size(0);
  const std::int64_t width = target.size(1);
  const NarrowRows right = narrow_rows(second);
  const PackedWords panels((width + kPanelWidth) * kSumDepth / 2);
  for (std::int64_t start = 0; start < first.size(0); start += kSumDepth) {
    const std::int64_t depth = padded_size(std::min(kSumDepth, first.size(0) - start));
    compat::in_parallel(depth / 2, kTileSide, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t pair = begin; pair < end; ++pair) {
        for (std::int64_t column = 0; column < width; column += kPanelWidth) {
          pack_pair(right, start + 2 * pair, column, std::min(kPanelWidth, width - column),
                    panels.at(column * depth / 2 + pair * kPanelWidth));
        }
      }
    });
    compat::in_parallel(padded_size(height) / kTileSide, 1, [&](auto begin, auto end) {
      add_rows(target, begin * kTileSide, std::min(end * kTileSide, height), narrow_rows(first),
               start, depth, panels, multiply);
    });
  }
}

}  // namespace shoal::clipping
