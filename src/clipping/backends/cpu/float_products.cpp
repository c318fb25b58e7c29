#include "src/clipping/backends/cpu/float_products.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>

#include "src/compat/parallel.h"

namespace shoal::clipping {
namespace {

constexpr std::int64_t kFloatPanel = 64;
// A block of the left operand stays in a core's own cache, and one of the right in the shared one.
constexpr std::int64_t kBlockHeight = 96;
constexpr std::int64_t kBlockDepth = 256;
constexpr std::int64_t kBlockWidth = 2048;
// As a tile of the widest kind has.
constexpr std::int64_t kRowsInTask = 6;
// Less than this is not worth a second thread.
constexpr std::int64_t kMultiplicationsForOneThread = std::int64_t{1} << 18;

std::int64_t parts_of(std::int64_t count, std::int64_t part) {
  return (count + part - 1) / part;
}

// Few rows would not repay a copy of the right operand.
bool is_short_product(const at::Tensor& target, const at::Tensor& right) {
  return target.size(0) <= kBlockHeight / 2 && right.stride(1) == 1 &&
         right.size(1) % kWidestVector == 0;
}

// Its runs are short, as the right operand's rows may all share the cache's sets.
void add_short_product(const at::Tensor& target, const at::Tensor& left, const at::Tensor& right) {
  const std::int64_t depth = right.size(0);
  const std::vector<std::int64_t> rows = offsets_of(left.size(0), left.stride(0));
  const std::vector<std::int64_t> steps = offsets_of(depth, left.stride(1));
  const std::int64_t grain = kMultiplicationsForOneThread / (left.numel() * kWidestVector + 1) + 1;
  compat::in_parallel(right.size(1) / kWidestVector, grain, [&](auto begin, auto end) {
    const std::int64_t first = begin * kWidestVector;
    multiply({values_at(left), rows, steps},
             {values_at(right) + first, depth, (end - begin) * kWidestVector, right.stride(0)},
             {values_at(target) + first, target.stride(0), /*add=*/true, kBlockDepth / 4});
  });
}

}  // namespace

void for_runs_in_parallel(const Runs& runs,
                          c10::function_ref<void(std::int64_t begin, std::int64_t end)> visit) {
  // An example without rows is some work too.
  const auto first_from = [&](std::int64_t work) {
    std::int64_t example = 0;
    while (runs.start(example) + example < work) {
      ++example;
    }
    return example;
  };
  compat::in_parallel(runs.rows() + runs.examples(), 1, [&](std::int64_t begin, std::int64_t end) {
    if (first_from(begin) < first_from(end)) {
      visit(first_from(begin), first_from(end));
    }
  });
}

std::vector<std::int64_t> offsets_of(const View& view) {
  std::vector<std::int64_t> offsets{view.offset};
  for (std::size_t dim = 0; dim < view.sizes.size(); ++dim) {
    std::vector<std::int64_t> finer;
    finer.reserve(offsets.size() * view.sizes[dim]);
    for (const std::int64_t offset : offsets) {
      for (std::int64_t k = 0; k < view.sizes[dim]; ++k) {
        finer.push_back(offset + k * view.strides[dim]);
      }
    }
    offsets = std::move(finer);
  }
  return offsets;
}

// An odd number of cache lines in a row spreads the rows over the cache's sets.
RightOperand::RightOperand(std::int64_t depth, std::int64_t width)
    : width_(width),
      memory_(at::zeros(
          {depth, (parts_of(width, kWidestVector) | (width > kFloatPanel ? 1 : 0)) * kWidestVector},
          at::kFloat)) {}

Panels::Panels(const at::Tensor& matrix)
    : width_(matrix.size(1)),
      values_(at::empty({parts_of(width_, kFloatPanel), matrix.size(0), kFloatPanel}, at::kFloat)),
      steps_(offsets_of(matrix.size(0), 1)) {
  const std::int64_t depth = matrix.size(0);
  compat::in_parallel(values_.size(0), 512 / depth + 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t panel = begin; panel < end; ++panel) {
      const std::int64_t first = panel * kFloatPanel;
      const std::int64_t columns = std::min(kFloatPanel, width_ - first);
      if (columns < kFloatPanel) {
        std::fill_n(values_at(values_, panel), depth * kFloatPanel, 0.0F);
      }
      copy_matrix({values_at(matrix) + first * matrix.stride(1), depth, columns, matrix.stride(0)},
                  matrix.stride(1), values_at(values_, panel), kFloatPanel);
    }
  });
}

void Panels::multiply_by(std::int64_t panel, const Gathered& left, Result result) const {
  const std::int64_t first = panel * kFloatPanel;
  result.data += first;
  clipping::multiply(left,
                     {values_at(values_, panel), std::ssize(steps_),
                      std::min(kFloatPanel, width_ - first), kFloatPanel},
                     result);
}

void Panels::multiply_alone(const Gathered& left, const Result& result) const {
  for (std::int64_t panel = 0; panel < values_.size(0); ++panel) {
    multiply_by(panel, left, result);
  }
}

// Each thread keeps to the same few panels from call to call, so that they stay in its cache.
void Panels::multiply(const FloatRows& left, const Result& result) const {
  const std::int64_t panels = values_.size(0);
  const std::int64_t threads = at::get_num_threads();
  const std::int64_t strips = panels % threads == 0 ? 1 : parts_of(left.count, kBlockHeight / 4);
  const std::int64_t height = parts_of(left.count, strips);
  const std::vector<std::int64_t> rows = offsets_of(left.count, left.stride);
  const std::int64_t grain = kMultiplicationsForOneThread / (height * left.width * kFloatPanel) + 1;
  compat::in_parallel(panels * strips, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t top = std::min(task % strips * height, left.count);
      Result part = result;
      part.data += top * result.stride;
      multiply_by(
          task / strips,
          {left.data, Offsets(rows).subspan(top, std::min(height, left.count - top)), steps_},
          part);
    }
  });
}

at::Tensor float_products_of_runs(
    const at::Tensor& first, const at::Tensor& second, const Runs& runs,
    const std::function<float*(const at::Tensor&, std::int64_t)>& start_of) {
  const std::int64_t height = first.size(-1);
  const std::int64_t width = second.size(-1);
  const at::Tensor products = at::empty({runs.examples(), height, width}, at::kFloat);
  const std::vector<std::int64_t> across = offsets_of(height, 1);
  for_runs_in_parallel(runs, [&](std::int64_t begin, std::int64_t end) {
    std::int64_t depth = 0;
    for (std::int64_t example = begin; example < end; ++example) {
      depth = std::max(depth, std::min(kBlockDepth / 2, runs.length(example)));
    }
    // Both are copied, as rows that lie far apart would share the cache's sets.
    const RightOperand left(depth, height);
    const RightOperand right(depth, width);
    const std::vector<std::int64_t> down = offsets_of(depth, left.stride());
    for (std::int64_t example = begin; example < end; ++example) {
      std::int64_t row = 0;
      do {
        const std::int64_t count = std::min(depth, runs.length(example) - row);
        const auto copy = [&](const at::Tensor& rows, const RightOperand& room) {
          copy_matrix({start_of(rows, example) + row * rows.stride(-2), count, rows.size(-1),
                       rows.stride(-2)},
                      rows.stride(-1), room.data(), room.stride());
        };
        copy(first, left);
        copy(second, right);
        multiply({left.data(), across, down}, right.rows(count),
                 {values_at(products, example), width, /*add=*/row > 0});
        row += count;
      } while (row < runs.length(example));
    }
  });
  return products;
}

void add_float_product(const at::Tensor& target, const at::Tensor& left, const at::Tensor& right) {
  if (is_short_product(target, right)) {
    add_short_product(target, left, right);
    return;
  }
  const std::int64_t height = target.size(0);
  // The copy keeps the order that the left operand has.
  const bool by_columns = left.stride(0) == 1;
  const std::int64_t stride =
      by_columns ? kBlockHeight + kWidestVector : kBlockDepth + kWidestVector;
  const std::vector<std::int64_t> rows = offsets_of(kBlockHeight, by_columns ? 1 : stride);
  const std::vector<std::int64_t> steps = offsets_of(kBlockDepth, by_columns ? stride : 1);
  for (std::int64_t column = 0; column < target.size(1); column += kBlockWidth) {
    const std::int64_t width = std::min(kBlockWidth, target.size(1) - column);
    for (std::int64_t start = 0; start < right.size(0); start += kBlockDepth) {
      const std::int64_t depth = std::min(kBlockDepth, right.size(0) - start);
      const Panels panels(light_view(right, {depth, width}, right.strides(),
                                     start * right.stride(0) + column * right.stride(1)));
      const auto add_rows = [&](std::int64_t begin, std::int64_t end) {
        const at::Tensor block =
            at::empty({kBlockDepth * (kBlockHeight + kWidestVector)}, at::kFloat);
        const std::int64_t bottom = std::min(end * kRowsInTask, height);
        for (std::int64_t top = begin * kRowsInTask; top < bottom; top += kBlockHeight) {
          const std::int64_t count = std::min(kBlockHeight, bottom - top);
          const float* const corner = values_at(left, top) + start * left.stride(1);
          copy_matrix(by_columns ? FloatRows{corner, depth, count, left.stride(1)}
                                 : FloatRows{corner, count, depth, left.stride(0)},
                      by_columns ? 1 : left.stride(1), values_at(block), stride);
          panels.multiply_alone({values_at(block), Offsets(rows).first(count), steps},
                                {values_at(target, top) + column, target.stride(0), /*add=*/true});
        }
      };
      compat::in_parallel(parts_of(height, kRowsInTask),
                          kMultiplicationsForOneThread / (kRowsInTask * depth * width) + 1,
                          add_rows);
    }
  }
}

// Unless they are few, the kernel divides the rows among the threads. It has little use for narrow
// ones.
bool float_product_beats_blas(const at::Tensor& target, const at::Tensor& right) {
  return blas_lacks_wide_vectors() && target.stride(1) == 1 && target.stride(0) >= target.size(1) &&
         target.size(1) >= kWidestVector && right.size(0) > 0 &&
         (is_short_product(target, right) ||
          target.size(0) >= at::get_num_threads() * 2 * kRowsInTask);
}

}  // namespace shoal::clipping
