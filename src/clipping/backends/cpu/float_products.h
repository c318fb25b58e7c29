#pragma once

// Matrix products of float32 tensors, by the CPU's own kernel.

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <functional>
#include <vector>

#include "src/clipping/backends/cpu/kernels/kernels.h"
#include "src/clipping/backends/runs.h"
#include "src/clipping/graph/view.h"

namespace shoal::clipping {

// Less than this is not worth a second thread.
inline constexpr std::int64_t kMultiplicationsForOneThread = std::int64_t{1} << 18;

inline std::int64_t parts_of(std::int64_t count, std::int64_t part) {
  return (count + part - 1) / part;
}

// The start of tensor[index].
template <typename Value = float>
Value* values_at(const at::Tensor& tensor, std::int64_t index = 0) {
  return static_cast<Value*>(tensor.data_ptr()) + index * tensor.strides()[0];
}

// `sums` is [3, B], as Backend::sums_of_products gives it.
inline void write_totals(const ProductTotals& totals, const at::Tensor& sums,
                         std::int64_t example) {
  values_at<double>(sums, 0)[example] = totals.sum;
  values_at<double>(sums, 1)[example] = totals.mass;
  values_at<double>(sums, 2)[example] = totals.largest;
}

// Calls visit(begin, end) for parts of the examples with about equally many rows.
void for_runs_in_parallel(const Runs& runs,
                          c10::function_ref<void(std::int64_t begin, std::int64_t end)> visit);

// Where a view's elements lie, in row-major order.
std::vector<std::int64_t> offsets_of(const View& view);
inline std::vector<std::int64_t> offsets_of(std::int64_t count, std::int64_t stride) {
  return offsets_of({{count}, {stride}});
}

// Room for a right operand of multiply(), with zeros in its padding.
class RightOperand {
 public:
  RightOperand(std::int64_t depth, std::int64_t width);

  float* data() const { return values_at(memory_); }
  std::int64_t stride() const { return memory_.size(1); }
  FloatRows rows(std::int64_t depth) const { return {data(), depth, width_, stride()}; }

 private:
  std::int64_t width_;
  at::Tensor memory_;
};

// A right operand, cut into strips of columns that each lie together in memory.
class Panels {
 public:
  // `matrix` may have any strides.
  explicit Panels(const at::Tensor& matrix);

  // For left @ matrix: on the calling thread, and on all.
  void multiply_alone(const Gathered& left, const Result& result) const;
  void multiply(const FloatRows& left, const Result& result) const;

 private:
  void multiply_by(std::int64_t panel, const Gathered& left, Result result) const;

  std::int64_t width_;
  // [panels, depth, columns]
  at::Tensor values_;
  std::vector<std::int64_t> steps_;
};

// [B, m, n]: for each run, first^T @ second. The last two dimensions of those are their rows and
// columns, and start_of(tensor, example) is where an example's rows begin.
at::Tensor float_products_of_runs(
    const at::Tensor& first, const at::Tensor& second, const Runs& runs,
    const std::function<float*(const at::Tensor&, std::int64_t)>& start_of);

}  // namespace shoal::clipping
