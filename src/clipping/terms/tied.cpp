#include "src/clipping/terms/tied.h"

#include <ATen/ATen.h>

#include "src/clipping/terms/product.h"

namespace shoal::clipping {
namespace {

class TiedTerm final : public Term {
 public:
  TiedTerm(std::shared_ptr<LookupTerm> lookup, TermPtr head)
      : lookup_(std::move(lookup)), head_(std::move(head)) {}

  Shape shape() const override { return head_->shape(); }

  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override {
    return lookup_->dense(backend, first, count, type)
        .add_(head_->dense(backend, first, count, type));
  }

  TermPtr settle(const Backend& backend) override {
    if (TermPtr cheaper = head_->settle(backend)) {
      head_ = std::move(cheaper);
    }
    // The rows meet the head's input in a product, so they become an operand like it.
    if (const auto* product = dynamic_cast<const ProductTerm*>(head_.get())) {
      const at::Tensor& input = product->second();
      const auto type = backend.products().gradient_type(input);
      lookup_->replace_rows(backend.products().operand(lookup_->rows().to(type)));
    }
    return nullptr;
  }

  void add_squared_norms(NormTally& tally) override {
    lookup_->add_squared_norms(tally);
    head_->add_squared_norms(tally);
    add_cross_terms(tally);
  }

  void add_weighted(const Backend& backend, const at::Tensor& target,
                    const Weights* weights) const override {
    lookup_->add_weighted(backend, target, weights);
    head_->add_weighted(backend, target, weights);
  }

  void erase(const at::Tensor& examples) override {
    lookup_->erase(examples);
    head_->erase(examples);
  }

  bool is_coarse(const Backend& backend) const override { return head_->is_coarse(backend); }

  void scale(const Backend& backend, const at::Tensor& weights) override {
    lookup_->replace_rows(backend.scaled(lookup_->rows(), weights));
    head_->scale(backend, weights);
  }

 private:
  // Twice the inner product of the two gradients. Where it cancels their squared norms, it is as
  // large as they are, so it carries their error too.
  void add_cross_terms(NormTally& tally) const {
    const at::Tensor& indices = lookup_->indices();
    const at::Tensor& rows = lookup_->rows();
    const auto doubled = [&](const at::Tensor& picked) -> InnerProducts {
      return {picked.to(wide_type(rows)).mul_(2), kRowNormError};
    };
    if (const auto* product = dynamic_cast<const ProductTerm*>(head_.get())) {
      const at::Tensor& scores = product->first();
      const at::Tensor places = indices.unsqueeze(1).expand({-1, scores.size(1), -1});
      tally.add_products(doubled(scores.gather(2, places)),
                         tally.backend().inner_products(product->second(), rows));
    } else {
      const at::Tensor& gradients = dynamic_cast<const DenseTerm&>(*head_).gradients();
      tally.add_products(doubled(gradients.gather(1, indices.unsqueeze(2).expand_as(rows))),
                         {rows, kRowNormError});
    }
  }

  std::shared_ptr<LookupTerm> lookup_;
  TermPtr head_;
};

}  // namespace

TermPtr tied_term(std::shared_ptr<LookupTerm> lookup, TermPtr head) {
  return std::make_shared<TiedTerm>(std::move(lookup), std::move(head));
}

}  // namespace shoal::clipping
