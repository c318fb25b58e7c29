#include "src/clipping/terms/combine.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "src/clipping/terms/lookup.h"
#include "src/clipping/terms/product.h"
#include "src/clipping/terms/tied.h"

namespace shoal::clipping {
namespace {

// Overlapping uses are summed for all examples at once up to this many values.
constexpr std::int64_t kMostSummedValues = std::int64_t{1} << 25;

// Any overlapping uses. Where they are large, they are formed again for each example whenever they
// are needed.
class SumTerm final : public Term {
 public:
  SumTerm(std::vector<Use> uses, const at::Tensor& parameter, std::int64_t examples)
      : uses_(std::move(uses)),
        shape_(parameter.sizes()),
        device_(parameter.device()),
        type_(wide_type(parameter)),
        examples_(examples) {}

  Shape shape() const override { return shape_; }

  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override {
    Shape shape = shape_;
    shape.insert(shape.begin(), count);
    const at::Tensor sums = at::zeros(shape, at::device(device_).dtype(type));
    for (const Use& use : uses_) {
      use.view.of_each(sums).add_(use.term->dense(backend, first, count, type));
    }
    return sums;
  }

  TermPtr settle(const Backend& backend) override {
    const bool is_small = examples_ * c10::multiply_integers(shape_) <= kMostSummedValues;
    return is_small ? dense_term(dense(backend, 0, examples_, type_)) : nullptr;
  }

  void add_squared_norms(NormTally& tally) override {
    const Backend& backend = tally.backend();
    Tensors squares;
    for (std::int64_t i = 0; i < examples_; ++i) {
      squares.push_back(backend.squared_row_norms(dense(backend, i, 1, type_)));
    }
    tally.add_rows(at::cat(squares).sqrt_());
  }

  void add_weighted(const Backend& backend, const at::Tensor& target,
                    const Weights* weights) const override {
    for (std::int64_t i = 0; i < examples_; ++i) {
      target.addcmul_(dense(backend, i, 1, type_)[0], weights->values()[i]);
    }
  }

  void erase(const at::Tensor& examples) override {
    for (const Use& use : uses_) {
      use.term->erase(examples);
    }
  }

 private:
  std::vector<Use> uses_;
  Shape shape_;
  at::Device device_;
  at::ScalarType type_;
  std::int64_t examples_;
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
  if (uses.size() == 2 && uses[0].view == uses[1].view) {
    if (term_as<LookupTerm>(uses[1]) != nullptr) {
      std::swap(uses[0], uses[1]);
    }
    const auto lookup = std::dynamic_pointer_cast<LookupTerm>(uses[0].term);
    if (lookup && term_as<ProductTerm>(uses[1]) != nullptr) {
      return {uses[0].view, tied_term(lookup, uses[1].term)};
    }
  }
  return {View::whole(parameter.sizes()),
          std::make_shared<SumTerm>(std::move(uses), parameter, examples)};
}

Use settled(Use use, const at::Tensor& parameter, std::int64_t examples, const Backend& backend) {
  while (TermPtr cheaper = use.term->settle(backend)) {
    if (!use.view.reshaped(cheaper->shape())) {
      cheaper = dense_term(use.term->dense(backend, 0, examples, wide_type(parameter)));
    }
    use = aligned({use.view, std::move(cheaper)});
  }
  return use;
}

}  // namespace

std::vector<Use> combine_uses(std::vector<Use> uses, const at::Tensor& parameter,
                              std::int64_t examples, const Backend& backend) {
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
    use = settled(std::move(use), parameter, examples, backend);
  }
  return uses;
}

}  // namespace shoal::clipping
