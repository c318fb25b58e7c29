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

at::Tensor ProductTerm::dense(const Backend& /*backend*/, std::int64_t first, std::int64_t count,
                              at::ScalarType type) const {
  const auto part = [&](const at::Tensor& factor) {
    return (count == factor.size(0) ? factor : factor.narrow(0, first, count)).to(type);
  };
  return at::bmm(light_transpose(part(first_)), part(second_));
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
bool ProductTerm::scales_first() const {
  const std::int64_t narrower = std::min(first_.size(2), second_.size(2));
  return (first_.size(2) < second_.size(2)) == (first_.size(1) * narrower >= kFewestRoundedValues);
}

void ProductTerm::add_squared_norms(NormTally& tally) {
  const auto gram = [&](bool of_first) {
    const at::Tensor& factor = of_first ? first_ : second_;
    return tally.backend().inner_products(factor, factor);
  };
  const bool is_second_measurement = kept_gram_.has_value();
  const InnerProducts unscaled = kept_gram_ ? *kept_gram_ : gram(!scales_first());
  tally.add_products(gram(scales_first()), unscaled);
  kept_gram_.reset();
  if (!is_second_measurement && is_coarse(tally.backend())) {
    kept_gram_ = unscaled;
  }
}

void ProductTerm::add_weighted(const Backend& backend, const at::Tensor& target,
                               const Weights* weights) const {
  const auto tokens = [&](const at::Tensor& factor, bool scaled) {
    const bool has_weights = scaled && weights != nullptr;
    return light_reshape(has_weights ? backend.scaled(factor, weights->values()) : factor,
                         {factor.size(0) * factor.size(1), factor.size(2)});
  };
  backend.add_product(target, tokens(first_, scales_first()), tokens(second_, !scales_first()));
}

void ProductTerm::erase(const at::Tensor& examples) {
  first_ = first_.index_fill(0, examples, 0);
  second_ = second_.index_fill(0, examples, 0);
}

bool ProductTerm::is_coarse(const Backend& backend) const {
  return backend.products().are_coarse_for(first_.scalar_type());
}

void ProductTerm::scale(const Backend& backend, const at::Tensor& weights) {
  at::Tensor& factor = scales_first() ? first_ : second_;
  factor = backend.scaled(factor, weights);
}

TermPtr product_term(const at::Tensor& first, const at::Tensor& second) {
  return std::make_shared<ProductTerm>(first, second);
}

}  // namespace shoal::clipping
