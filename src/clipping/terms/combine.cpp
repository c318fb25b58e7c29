#include "src/clipping/terms/combine.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "src/clipping/graph/operation.h"
#include "src/clipping/terms/lookup.h"
#include "src/clipping/terms/product.h"

namespace shoal::clipping {
namespace {

// Overlapping uses are summed for all examples at once up to this many values.
constexpr std::int64_t kMostSummedValues = std::int64_t{1} << 25;

// Any overlapping uses, formed again for each example whenever they are needed.
class SumTerm : public Term {
 public:
  SumTerm(std::vector<Use> uses, const at::Tensor& parameter, std::int64_t examples)
      : uses_(std::move(uses)),
        shape_(parameter.sizes()),
        options_(parameter.options().dtype(wide_type(parameter)).requires_grad(false)),
        examples_(examples) {}

  Shape shape() const override { return shape_; }

  at::Tensor dense(std::int64_t first, std::int64_t count, at::ScalarType type) const override {
    Shape shape = shape_;
    shape.insert(shape.begin(), count);
    const at::Tensor sums = at::zeros(shape, options_.dtype(type));
    for (const Use& use : uses_) {
      use.view.of_each(sums).add_(use.term->dense(first, count, type));
    }
    return sums;
  }

  SquaredNorms squared_norms() const override {
    Tensors norms;
    for (std::int64_t i = 0; i < examples_; ++i) {
      norms.push_back(squared_row_norms(example(i)));
    }
    return {at::cat(norms)};
  }

  void add_weighted(const at::Tensor& target, const at::Tensor& weights) const override {
    for (std::int64_t i = 0; i < examples_; ++i) {
      target.addcmul_(example(i)[0], weights[i]);
    }
  }

  void erase(const at::Tensor& examples) override {
    for (const Use& use : uses_) {
      use.term->erase(examples);
    }
  }

  bool prefers_dense() const override {
    return examples_ * c10::multiply_integers(shape_) <= kMostSummedValues;
  }

 protected:
  const std::vector<Use>& uses() const { return uses_; }

 private:
  at::Tensor example(std::int64_t i) const { return dense(i, 1, options_.dtype().toScalarType()); }

  std::vector<Use> uses_;
  Shape shape_;
  at::TensorOptions options_;
  std::int64_t examples_;
};

// A lookup and then a product with the same table, as in a language model with a tied head.
class TiedTerm final : public SumTerm {
 public:
  using SumTerm::SumTerm;

  SquaredNorms squared_norms() const override {
    const auto& lookup = dynamic_cast<const LookupTerm&>(*uses()[0].term);
    const auto& product = dynamic_cast<const ProductTerm&>(*uses()[1].term);
    const SquaredNorms cross = lookup.inner_products(product);
    SquaredNorms norms{2 * cross.value, 2 * cross.error};
    norms.add(lookup.squared_norms());
    norms.add(product.squared_norms());
    return norms;
  }

  void add_weighted(const at::Tensor& target, const at::Tensor& weights) const override {
    for (const Use& use : uses()) {
      use.term->add_weighted(use.view.of(target), weights);
    }
  }

  bool prefers_dense() const override { return false; }
};

template <typename Kind>
const Kind* term_as(const Use& use) {
  return dynamic_cast<const Kind*>(use.term.get());
}

// Gives the view its term's shape, and turns a product so that it is written row by row.
Use aligned(const Use& use) {
  const View view = use.view.reshaped(use.term->shape()).value();
  const auto* product = term_as<ProductTerm>(use);
  if (product == nullptr || view.strides[0] >= view.strides[1]) {
    return {view, use.term};
  }
  return {view.transposed(0, 1), product_term(product->second(), product->first())};
}

// Uses of one kind and of the same part are one use with the tokens of all: `join` makes it from
// the two tensors that `first` and `second` give.
template <typename Kind, typename Get, typename Join>
void join_tokens(std::vector<Use>& uses, Get first, Get second, Join join) {
  for (auto use = uses.begin(); use != uses.end(); ++use) {
    if (term_as<Kind>(*use) == nullptr) {
      continue;
    }
    const auto others = std::stable_partition(use + 1, uses.end(), [&](const Use& other) {
      return term_as<Kind>(other) == nullptr || other.view != use->view;
    });
    if (others == uses.end()) {
      continue;
    }
    Tensors firsts{(term_as<Kind>(*use)->*first)()};
    Tensors seconds{(term_as<Kind>(*use)->*second)()};
    for (auto other = others; other != uses.end(); ++other) {
      firsts.push_back((term_as<Kind>(*other)->*first)());
      seconds.push_back((term_as<Kind>(*other)->*second)());
    }
    use->term = join(at::cat(firsts, 1), at::cat(seconds, 1), use->view.sizes);
    uses.erase(others, uses.end());
  }
}

bool any_overlap(const std::vector<Use>& uses) {
  for (std::size_t i = 0; i < uses.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      if (uses[i].view.may_overlap(uses[j].view)) {
        return true;
      }
    }
  }
  return false;
}

Use summed(std::vector<Use> uses, const at::Tensor& parameter, std::int64_t examples) {
  const View whole = View::whole(parameter.sizes());
  if (uses.size() == 2 && uses[0].view == uses[1].view) {
    if (term_as<LookupTerm>(uses[1]) != nullptr) {
      std::swap(uses[0], uses[1]);
    }
    if (term_as<LookupTerm>(uses[0]) != nullptr && term_as<ProductTerm>(uses[1]) != nullptr &&
        !uses[1].term->prefers_dense()) {
      return {whole, std::make_shared<TiedTerm>(std::move(uses), parameter, examples)};
    }
  }
  return {whole, std::make_shared<SumTerm>(std::move(uses), parameter, examples)};
}

}  // namespace

std::vector<Use> combine_uses(std::vector<Use> uses, const at::Tensor& parameter,
                              std::int64_t examples) {
  for (Use& use : uses) {
    use = aligned(use);
  }
  join_tokens<ProductTerm>(uses, &ProductTerm::first, &ProductTerm::second,
                           [](const auto& first, const auto& second, const Shape&) {
                             return product_term(first, second);
                           });
  join_tokens<LookupTerm>(uses, &LookupTerm::indices, &LookupTerm::rows,
                          [](const auto& indices, const auto& rows, const Shape& table) {
                            return lookup_term(indices, rows, table, /*padding=*/-1);
                          });
  if (any_overlap(uses)) {
    uses = {summed(std::move(uses), parameter, examples)};
  }
  for (Use& use : uses) {
    if (use.term->prefers_dense()) {
      use.term = dense_term(use.term->dense(0, examples, wide_type(parameter)));
    }
  }
  return uses;
}

}  // namespace shoal::clipping
