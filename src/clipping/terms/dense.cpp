#include <ATen/ATen.h>

#include "src/clipping/backends/cpu/tensors.h"
#include "src/clipping/graph/operation.h"
#include "src/clipping/terms/term.h"

namespace shoal::clipping {
namespace {

// LibTorch's float32 norm drifts on long rows, so it only ever sees this many values.
constexpr std::int64_t kNormBlock = 256;
// The kernel gives a row to one thread, so longer ones are left to LibTorch, which divides them.
constexpr std::int64_t kValuesForOneThread = 65536;

at::Tensor squared_norms_by_kernel(const at::Tensor& rows) {
  const at::Tensor squares = at::empty({rows.size(0)}, at::kDouble);
  auto* const target = static_cast<double*>(squares.mutable_data_ptr());
  const std::int64_t width = rows.size(1);
  compat::in_parallel(rows.size(0), kValuesForOneThread / width, [&](auto begin, auto end) {
    write_squared_norms({floats_of(rows, begin), end - begin, width, rows.stride(0)},
                        target + begin);
  });
  return squares;
}

class DenseTerm final : public Term {
 public:
  explicit DenseTerm(at::Tensor gradients) : gradients_(std::move(gradients)) {}

  Shape shape() const override { return Shape(gradients_.sizes().slice(1)); }

  at::Tensor dense(std::int64_t first, std::int64_t count, at::ScalarType type) const override {
    return gradients_.narrow(0, first, count).to(type);
  }

  SquaredNorms squared_norms() const override { return {squared_row_norms(gradients_)}; }

  void add_weighted(const at::Tensor& target, const at::Tensor& weights) const override {
    const at::Tensor rows = gradients_.reshape({weights.size(0), -1}).to(target.scalar_type());
    target.add_(at::mm(weights.unsqueeze(0), rows).view(target.sizes()));
  }

  void erase(const at::Tensor& examples) override {
    gradients_ = gradients_.index_fill(0, examples, 0);
  }

 private:
  at::Tensor gradients_;
};

}  // namespace

void SquaredNorms::add(const SquaredNorms& other) {
  const auto add_to = [](at::Tensor& total, const at::Tensor& part) {
    if (part.defined()) {
      total = total.defined() ? total + part : part;
    }
  };
  add_to(value, other.value);
  add_to(error, other.error);
}

at::Tensor squared_row_norms(const at::Tensor& rows) {
  const at::Tensor flat = rows.reshape({rows.size(0), rows.numel() / rows.size(0)});
  const std::int64_t length = flat.size(1);
  if (flat.is_cpu() && flat.scalar_type() == at::kFloat && flat.stride(1) == 1 && length > 0 &&
      length <= kValuesForOneThread) {
    return squared_norms_by_kernel(flat);
  }
  const auto of_blocks = [](const at::Tensor& blocks) {
    return at::linalg_vector_norm(blocks, 2, -1, /*keepdim=*/false, wide_type(blocks))
        .to(at::kDouble)
        .square();
  };
  if (length <= kNormBlock) {
    return of_blocks(flat);
  }
  const std::int64_t rest = length % kNormBlock;
  at::Tensor total =
      of_blocks(flat.narrow(1, 0, length - rest).unflatten(1, {-1, kNormBlock})).sum(1);
  return rest == 0 ? total : total.add_(of_blocks(flat.narrow(1, length - rest, rest)));
}

TermPtr dense_term(const at::Tensor& gradients) {
  return std::make_shared<DenseTerm>(gradients);
}

at::Tensor per_example(const at::Tensor& weights, const at::Tensor& tensor) {
  Shape shape(tensor.dim(), 1);
  shape[0] = -1;
  return weights.view(shape);
}

}  // namespace shoal::clipping
