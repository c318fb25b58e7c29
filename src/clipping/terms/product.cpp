#include "src/clipping/terms/product.h"

#include <ATen/ATen.h>

#include <algorithm>

namespace shoal::clipping {
namespace {

// The roundings of fewer values would not average out, and would often take an example over its
// bound.
constexpr std::int64_t kFewestRoundedValues = 256;

}  // namespace

ProductTerm::ProductTerm(at::Tensor first, at::Tensor second)
    : first_(std::move(first)), second_(std::move(second)) {
  if (first_.dtype() != second_.dtype()) {
    const auto type = at::result_type(first_, second_);
    first_ = first_.to(type);
    second_ = second_.to(type);
  }
}

at::Tensor ProductTerm::dense(const Backend& backend, std::int64_t first, std::int64_t count,
                              at::ScalarType type) const {
  const auto part = [&](const at::Tensor& factor) {
    return (count == factor.size(0) ? factor : factor.narrow(0, first, count)).to(type);
  };
  return backend.products_of_examples(part(first_), part(second_));
}

TermPtr ProductTerm::settle(const Backend& backend) {
  const std::int64_t tokens = first_.size(1);
  const std::int64_t rows = first_.size(2);
  const std::int64_t columns = second_.size(2);
  // The gradients then take no more memory than their factors, and no product beyond the one that
  // plain training needs.
  const bool is_compact = rows * columns <= tokens * (rows + columns);
  if (is_compact ||
      (is_coarse(backend) && tokens * std::max(rows, columns) < kFewestRoundedValues)) {
    return dense_term(dense(backend, 0, first_.size(0), backend.products().gradient_type(first_)));
  }
  first_ = backend.products().operand(first_);
  second_ = backend.products().operand(second_);
  return nullptr;
}

// The narrower factor is the cheaper to scale.
bool ProductTerm::scales_first(const Backend& backend) const {
  const std::int64_t narrower = std::min(first_.size(2), second_.size(2));
  const bool scales_narrower =
      !is_coarse(backend) || first_.size(1) * narrower >= kFewestRoundedValues;
  return (first_.size(2) < second_.size(2)) == scales_narrower;
}

void ProductTerm::add_squared_norms(NormTally& tally) {
  if (const auto sums = tally.backend().gram_sums(first_, second_)) {
    tally.add_sums(*sums);
    return;
  }
  const auto gram = [&](bool of_first) {
    const at::Tensor& factor = of_first ? first_ : second_;
    return tally.backend().inner_products(factor, factor);
  };
  const bool is_second_measurement = kept_gram_.has_value();
  const InnerProducts unscaled = kept_gram_ ? *kept_gram_ : gram(!scales_first(tally.backend()));
  tally.add_products(gram(scales_first(tally.backend())), unscaled);
  kept_gram_.reset();
  if (!is_second_measurement && is_coarse(tally.backend())) {
    kept_gram_ = unscaled;
  }
}

// (a x g) . D = (a D) . g, with D meeting the wider factor.
SumsOfProducts ProductTerm::inner_products_with(const Backend& backend, const at::Tensor& direction,
                                                std::int64_t /*examples*/) const {
  const bool is_first_wider = first_.size(2) >= second_.size(2);
  const auto type = at::promote_types(wide_type(first_), direction.scalar_type());
  const at::Tensor wider = (is_first_wider ? first_ : second_).to(type);
  const at::Tensor narrower = (is_first_wider ? second_ : first_).to(type).contiguous();
  const at::Tensor met =
      backend.product(wider.flatten(0, 1), (is_first_wider ? direction : direction.t()).to(type));
  return {backend.sums_of_products(met.view(narrower.sizes()), narrower),
          backend.products().error_of(type, wider.size(2))};
}

void ProductTerm::add_weighted(const Backend& backend, const at::Tensor& target,
                               const Weights* weights) const {
  backend.add_weighted_products(target, first_, second_,
                                weights != nullptr ? weights->values() : at::Tensor());
}

void ProductTerm::erase(const at::Tensor& examples) {
  first_ = first_.index_fill(0, examples, 0);
  second_ = second_.index_fill(0, examples, 0);
}

bool ProductTerm::is_coarse(const Backend& backend) const {
  return backend.products().are_coarse_for(first_.scalar_type());
}

void ProductTerm::scale(const Backend& backend, const at::Tensor& weights) {
  at::Tensor& factor = scales_first(backend) ? first_ : second_;
  factor = backend.scaled(factor, weights);
}

TermPtr joined(const std::vector<const ProductTerm*>& terms) {
  Tensors firsts;
  Tensors seconds;
  for (const ProductTerm* term : terms) {
    firsts.push_back(term->first());
    seconds.push_back(term->second());
  }
  return product_term(at::cat(firsts, 1), at::cat(seconds, 1));
}

TermPtr product_term(const at::Tensor& first, const at::Tensor& second) {
  return std::make_shared<ProductTerm>(first, second);
}

}  // namespace shoal::clipping
