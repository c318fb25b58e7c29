#include "src/clipping/terms/ragged_product.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <numeric>

namespace shoal::clipping {

RaggedProductTerm::RaggedProductTerm(const at::Tensor& first, const at::Tensor& second, Runs runs)
    : first_(first.to(at::result_type(first, second))),
      second_(second.to(first_.scalar_type())),
      runs_(std::move(runs)) {}

at::Tensor RaggedProductTerm::dense(const Backend& backend, std::int64_t first, std::int64_t count,
                                    at::ScalarType type) const {
  return backend.products_of_runs(runs_.rows_of(first_, first, count).to(type),
                                  runs_.rows_of(second_, first, count).to(type),
                                  runs_.only(first, count));
}

TermPtr RaggedProductTerm::transposed() const {
  return ragged_product_term(second_, first_, runs_);
}

TermPtr RaggedProductTerm::settle(const Backend& backend) {
  const std::int64_t rows = first_.size(1);
  const std::int64_t columns = second_.size(1);
  if (runs_.examples() * rows * columns <= runs_.rows() * (rows + columns)) {
    return dense_term(
        dense(backend, 0, runs_.examples(), backend.products().gradient_type(first_)));
  }
  prepare_for_grams(backend);
  return nullptr;
}

void RaggedProductTerm::prepare_for_grams(const Backend& backend) {
  shorten_long_runs(backend);
  first_ = backend.products().operand(first_);
  second_ = backend.products().operand(second_);
}

// A Gram matrix grows with the square of a run. But any gradient is also the product of itself and
// an identity matrix, which have no more rows than its shorter side.
void RaggedProductTerm::shorten_long_runs(const Backend& backend) {
  const std::int64_t side = std::min(first_.size(1), second_.size(1));
  std::vector<std::int64_t> starts{0};
  for (std::int64_t example = 0; example < runs_.examples(); ++example) {
    const std::int64_t length = runs_.length(example);
    starts.push_back(starts.back() + (length > 2 * side ? side : length));
  }
  if (starts.back() == runs_.rows()) {
    return;
  }
  const auto type = backend.products().gradient_type(first_);
  const at::Tensor identity = at::eye(side, first_.options().dtype(type));
  Tensors firsts;
  Tensors seconds;
  for (std::int64_t example = 0; example < runs_.examples(); ++example) {
    if (runs_.length(example) <= 2 * side) {
      firsts.push_back(runs_.rows_of(first_, example, 1));
      seconds.push_back(runs_.rows_of(second_, example, 1));
      continue;
    }
    const at::Tensor gradient = dense(backend, example, 1, type)[0];
    firsts.push_back(first_.size(1) == side ? identity : gradient.t());
    seconds.push_back(first_.size(1) == side ? gradient : identity);
  }
  first_ = at::cat(firsts);
  second_ = at::cat(seconds);
  runs_ = Runs(std::move(starts));
}

void RaggedProductTerm::add_squared_norms(NormTally& tally) {
  tally.add_sums(tally.backend().gram_sums_of_runs(first_, second_, runs_));
}

SumsOfProducts RaggedProductTerm::inner_products_with(const Backend& backend,
                                                      const at::Tensor& direction,
                                                      std::int64_t examples) const {
  const auto [by_row, error] = ProductTerm(first_.unsqueeze(1), second_.unsqueeze(1))
                                   .inner_products_with(backend, direction, runs_.rows());
  return {by_row.new_zeros({3, examples}).index_add_(1, runs_.owners_on(first_.device()), by_row),
          error};
}

void RaggedProductTerm::add_weighted(const Backend& backend, const at::Tensor& target,
                                     const Weights* weights) const {
  backend.add_weighted_products(target, first_.unsqueeze(1), second_.unsqueeze(1),
                                weights != nullptr ? of_rows(weights->values()) : at::Tensor());
}

void RaggedProductTerm::erase(const at::Tensor& examples) {
  const at::Tensor erased = at::isin(runs_.owners_on(examples.device()), examples).unsqueeze(1);
  first_ = first_.masked_fill(erased, 0);
  second_ = second_.masked_fill(erased, 0);
}

bool RaggedProductTerm::is_coarse(const Backend& backend) const {
  return backend.products().are_coarse_for(first_.scalar_type());
}

void RaggedProductTerm::scale(const Backend& backend, const at::Tensor& weights) {
  at::Tensor& factor = first_.size(1) < second_.size(1) ? first_ : second_;
  factor = backend.scaled(factor, of_rows(weights));
}

at::Tensor RaggedProductTerm::of_rows(const at::Tensor& weights) const {
  return weights.index_select(0, runs_.owners_on(weights.device()));
}

TermPtr ragged_product_term(const at::Tensor& first, const at::Tensor& second, Runs runs) {
  return std::make_shared<RaggedProductTerm>(first, second, std::move(runs));
}

TermPtr as_ragged(const ProductTerm& product) {
  return ragged_product_term(product.first().flatten(0, 1), product.second().flatten(0, 1),
                             Runs::even(product.first().size(0), product.first().size(1)));
}

TermPtr joined(const std::vector<const RaggedProductTerm*>& terms) {
  Tensors firsts;
  Tensors seconds;
  std::vector<std::int32_t> owners;
  for (const RaggedProductTerm* term : terms) {
    firsts.push_back(term->first());
    seconds.push_back(term->second());
    std::ranges::copy(term->runs().owners(), std::back_inserter(owners));
  }
  const RowSorter sorter(owners, terms[0]->runs().examples(), firsts[0].device());
  return ragged_product_term(sorter.sorted(at::cat(firsts)), sorter.sorted(at::cat(seconds)),
                             sorter.runs());
}

}  // namespace shoal::clipping
