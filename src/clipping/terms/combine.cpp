#include "src/clipping/terms/combine.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "src/clipping/terms/convolution.h"
#include "src/clipping/terms/ragged_product.h"
#include "src/clipping/terms/sparse.h"
#include "src/clipping/terms/sum.h"
#include "src/clipping/terms/tied.h"

namespace shoal::clipping {
namespace {

template <typename Kind>
const Kind* term_as(const Use& use) {
  return dynamic_cast<const Kind*>(use.term.get());
}

// Gives the view its term's shape, and turns a product so that it is written row by row.
Use aligned(const Use& use) {
  const View view = use.view.reshaped(use.term->shape()).value();
  const bool is_by_columns = view.sizes.size() == 2 && view.strides[0] < view.strides[1];
  const TermPtr turned = is_by_columns ? use.term->transposed() : nullptr;
  return turned ? Use{view.transposed(0, 1), turned} : Use{view, use.term};
}

// Even terms can be joined with ragged ones only in the form of those.
void make_alike(std::vector<Use>& uses) {
  if (std::ranges::none_of(uses, [](const Use& use) {
        return term_as<RaggedProductTerm>(use) != nullptr || term_as<SparseTerm>(use) != nullptr;
      })) {
    return;
  }
  for (Use& use : uses) {
    if (const auto* product = term_as<ProductTerm>(use)) {
      use.term = as_ragged(*product);
    } else if (const auto* lookup = term_as<LookupTerm>(use)) {
      use.term = as_ragged(*lookup);
    }
  }
}

// Uses of one kind and of the same part are one use with the tokens of all.
template <typename Kind>
void join_tokens(std::vector<Use>& uses) {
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
    std::vector<const Kind*> terms{term_as<Kind>(*use)};
    std::transform(others, uses.end(), std::back_inserter(terms), term_as<Kind>);
    use->term = joined(terms);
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
    for (const int lookup : {0, 1}) {
      if (TermPtr tied = tied_term(uses[lookup].term, uses[1 - lookup].term)) {
        return {uses[0].view, std::move(tied)};
      }
    }
  }
  return {
      View::whole(parameter.sizes()),
      std::make_shared<SumTerm>(std::move(uses), Shape(parameter.sizes()), examples, parameter)};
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
                              std::int64_t examples, const Backend& backend, bool may_wait) {
  uses = unstacked(std::move(uses));
  for (Use& use : uses) {
    if (!use.view.reshaped(use.term->shape())) {
      use.term = dense_term(use.term->dense(backend, 0, examples, wide_type(parameter))
                                .reshape(with_examples(examples, use.view.sizes)));
    }
    use = aligned(use);
  }
  make_alike(uses);
  join_tokens<ProductTerm>(uses);
  join_tokens<RaggedProductTerm>(uses);
  join_tokens<LookupTerm>(uses);
  join_tokens<SparseTerm>(uses);
  if (any_overlap(uses)) {
    uses = {summed(std::move(uses), parameter, examples)};
  }
  for (Use& use : uses) {
    const auto* convolution = may_wait ? term_as<ConvolutionTerm>(use) : nullptr;
    if (TermPtr late = convolution != nullptr ? convolution->put_off(backend) : nullptr) {
      use.term = std::move(late);
    } else {
      use = settled(std::move(use), parameter, examples, backend);
    }
  }
  return uses;
}

}  // namespace shoal::clipping
