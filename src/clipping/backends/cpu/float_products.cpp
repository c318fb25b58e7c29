#include "src/clipping/backends/cpu/float_products.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>

#include "src/compat/parallel.h"

namespace shoal::clipping {
namespace {

constexpr std::int64_t kFloatPanel = 64;
// Of a left operand whose rows are divided among the threads.
constexpr std::int64_t kRowsInTask = 24;
// Of an example's operands, which stay in a core's own cache.
constexpr std::int64_t kRowsCopiedAtOnce = 128;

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
  const std::int64_t strips = panels % threads == 0 ? 1 : parts_of(left.count, kRowsInTask);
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
      depth = std::max(depth, std::min(kRowsCopiedAtOnce, runs.length(example)));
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

}  // namespace shoal::clipping
