#include "src/independence/sketch.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "src/compat/full_precision.h"

namespace shoal::independence {
namespace {

constexpr std::int64_t kLargestUnsketched = 1 << 16;
// A gradient is read as a matrix, and the map takes its rows down to this many. The squared norm is
// then at worst a chi-square with as many degrees of freedom.
constexpr std::int64_t kSketchRows = 64;
constexpr std::int64_t kMostMappedRows = 1 << 13;
constexpr std::int64_t kFewestColumns = 256;
// So that a narrow type is never widened all at once.
constexpr std::int64_t kValuesInOneProduct = 1 << 22;

std::int64_t columns_for(std::int64_t values) {
  return std::max(kFewestColumns, (values + kMostMappedRows - 1) / kMostMappedRows);
}

}  // namespace

Sketcher::Sketcher(const std::vector<at::Tensor>& parameters)
    : type_(at::device(parameters[0].device()).dtype(at::kFloat)) {
  std::int64_t rows = 0;
  for (const at::Tensor& parameter : parameters) {
    const std::int64_t values = parameter.numel();
    const std::int64_t columns = columns_for(values);
    const bool is_large = values > kLargestUnsketched;
    sizes_.push_back(is_large ? kSketchRows * columns + values % columns : values);
    rows = std::max(rows, is_large ? values / columns : 0);
    type_ = parameter.scalar_type() == at::kDouble ? type_.dtype(at::kDouble) : type_;
  }
  if (rows > 0) {
    static std::atomic<std::uint64_t> maps_made = 0;
    const auto generator = at::make_generator<at::CPUGeneratorImpl>(++maps_made);
    map_ = at::empty({kSketchRows, rows}, at::device(at::kCPU).dtype(at::kFloat))
               .normal_(0, 1 / std::sqrt(kSketchRows), generator)
               .to(type_);
  }
}

std::vector<at::Tensor> Sketcher::blank_sketches() const {
  return at::zeros({std::reduce(sizes_.begin(), sizes_.end())}, type_).split_with_sizes(sizes_);
}

void Sketcher::add(const at::Tensor& gradient, const at::Tensor& sketch) const {
  const compat::FullPrecision full_precision;
  const at::Tensor values = gradient.flatten();
  if (values.numel() <= kLargestUnsketched) {
    sketch.add_(values);
    return;
  }
  const std::int64_t columns = columns_for(values.numel());
  const std::int64_t rows = values.numel() / columns;
  const at::Tensor matrix = values.narrow(0, 0, rows * columns).view({rows, columns});
  const at::Tensor mapped = sketch.narrow(0, 0, kSketchRows * columns).view({kSketchRows, columns});
  const std::int64_t block = std::max<std::int64_t>(1, kValuesInOneProduct / columns);
  for (std::int64_t row = 0; row < rows; row += block) {
    const std::int64_t end = std::min(rows, row + block);
    mapped.addmm_(map_.slice(1, row, end), matrix.slice(0, row, end).to(type_));
  }
  sketch.slice(0, kSketchRows * columns).add_(values.slice(0, rows * columns));
}

}  // namespace shoal::independence
