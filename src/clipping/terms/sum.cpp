#include "src/clipping/terms/sum.h"

#include <ATen/ATen.h>

namespace shoal::clipping {
namespace {

// Overlapping uses are summed for all examples at once up to this many values.
constexpr std::int64_t kMostSummedValues = std::int64_t{1} << 25;

View matrix_of(const View& stack, std::int64_t index) {
  return {{stack.sizes[1], stack.sizes[2]},
          {stack.strides[1], stack.strides[2]},
          stack.offset + index * stack.strides[0]};
}

}  // namespace

SumTerm::SumTerm(std::vector<Use> uses, Shape shape, std::int64_t examples, const at::Tensor& like)
    : uses_(std::move(uses)),
      shape_(std::move(shape)),
      device_(like.device()),
      type_(wide_type(like)),
      examples_(examples) {}

at::Tensor SumTerm::dense(const Backend& backend, std::int64_t first, std::int64_t count,
                          at::ScalarType type) const {
  const at::Tensor sums = at::zeros(with_examples(count, shape_), at::device(device_).dtype(type));
  for (const Use& use : uses_) {
    use.view.of_each(sums).add_(use.term->dense(backend, first, count, type));
  }
  return sums;
}

TermPtr SumTerm::settle(const Backend& backend) {
  const bool is_small = examples_ * c10::multiply_integers(shape_) <= kMostSummedValues;
  return is_small ? dense_term(dense(backend, 0, examples_, type_)) : nullptr;
}

void SumTerm::add_squared_norms(NormTally& tally) {
  const Backend& backend = tally.backend();
  Tensors squares;
  for (std::int64_t i = 0; i < examples_; ++i) {
    squares.push_back(backend.squared_row_norms(dense(backend, i, 1, type_)));
  }
  tally.add_squares(at::cat(squares));
}

void SumTerm::add_weighted(const Backend& backend, const at::Tensor& target,
                           const Weights* weights) const {
  for (std::int64_t i = 0; i < examples_; ++i) {
    target.addcmul_(dense(backend, i, 1, type_)[0], weights->values()[i]);
  }
}

void SumTerm::erase(const at::Tensor& examples) {
  for (const Use& use : uses_) {
    use.term->erase(examples);
  }
}

TermPtr stacked_term(const Terms& matrices, const Shape& shape, std::int64_t examples,
                     const at::Tensor& like) {
  std::vector<Use> uses;
  for (std::int64_t index = 0; index < std::ssize(matrices); ++index) {
    if (matrices[index]) {
      uses.push_back({matrix_of(View::whole(shape), index), matrices[index]});
    }
  }
  return std::make_shared<SumTerm>(std::move(uses), shape, examples, like);
}

std::vector<Use> unstacked(std::vector<Use> uses) {
  std::vector<Use> result;
  for (Use& use : uses) {
    const auto* stack = dynamic_cast<const SumTerm*>(use.term.get());
    if (stack == nullptr) {
      result.push_back(std::move(use));
      continue;
    }
    for (const Use& matrix : stack->uses()) {
      const std::int64_t index = matrix.view.offset / c10::multiply_integers(matrix.view.sizes);
      result.push_back({matrix_of(use.view, index), matrix.term});
    }
  }
  return result;
}

}  // namespace shoal::clipping
