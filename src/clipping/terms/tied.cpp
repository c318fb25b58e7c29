#include "src/clipping/terms/tied.h"

#include <ATen/ATen.h>

#include "src/clipping/terms/ragged_product.h"
#include "src/clipping/terms/sparse.h"

namespace shoal::clipping {
namespace {

at::Tensor doubled(const at::Tensor& picked_scores) {
  return picked_scores.to(wide_type(picked_scores)).mul_(2);
}

template <typename Lookup>
class TiedTerm : public Term {
 public:
  TiedTerm(std::shared_ptr<Lookup> lookup, TermPtr head)
      : lookup_(std::move(lookup)), head_(std::move(head)) {}

  Shape shape() const override { return head_->shape(); }

  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override {
    return lookup_->dense(backend, first, count, type)
        .add_(head_->dense(backend, first, count, type));
  }

  void add_squared_norms(NormTally& tally) override {
    lookup_->add_squared_norms(tally);
    head_->add_squared_norms(tally);
    add_cross_terms(tally);
  }

  SumsOfProducts inner_products_with(const Backend& backend, const at::Tensor& direction,
                                     std::int64_t examples) const override {
    const SumsOfProducts first = lookup_->inner_products_with(backend, direction, examples);
    const SumsOfProducts second = head_->inner_products_with(backend, direction, examples);
    return {first.sums + second.sums, std::max(first.error, second.error)};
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
    lookup_->scale(backend, weights);
    head_->scale(backend, weights);
  }

 protected:
  // Twice the inner product of the two gradients. Where it cancels their squared norms, it is as
  // large as they are, so it carries their error too.
  virtual void add_cross_terms(NormTally& tally) const = 0;

  std::shared_ptr<Lookup> lookup_;
  TermPtr head_;
};

class EvenTiedTerm final : public TiedTerm<LookupTerm> {
 public:
  using TiedTerm::TiedTerm;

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

 private:
  void add_cross_terms(NormTally& tally) const override {
    const at::Tensor& indices = lookup_->indices();
    const at::Tensor& rows = lookup_->rows();
    if (const auto* product = dynamic_cast<const ProductTerm*>(head_.get())) {
      const at::Tensor& scores = product->first();
      const at::Tensor places = indices.unsqueeze(1).expand({-1, scores.size(1), -1});
      tally.add_products({doubled(scores.gather(2, places)), kRowNormError},
                         tally.backend().inner_products(product->second(), rows));
    } else {
      const at::Tensor& gradients = dynamic_cast<const DenseTerm&>(*head_).gradients();
      const at::Tensor places = indices.unsqueeze(2).expand_as(rows);
      tally.add_products({doubled(gradients.gather(1, places)), kRowNormError},
                         {rows, kRowNormError});
    }
  }
};

class RaggedTiedTerm final : public TiedTerm<SparseTerm> {
 public:
  using TiedTerm::TiedTerm;

  TermPtr settle(const Backend& backend) override {
    head().prepare_for_grams(backend);
    return nullptr;
  }

 private:
  RaggedProductTerm& head() const { return dynamic_cast<RaggedProductTerm&>(*head_); }

  void add_cross_terms(NormTally& tally) const override {
    const Backend& backend = tally.backend();
    const at::Tensor& scores = head().first();
    const at::Device device = scores.device();
    const RowSorter looked_up(lookup_->entries().owners, lookup_->examples(), device);
    if (looked_up.runs().rows() == 0) {
      return;
    }
    const auto type = wide_type(scores);
    const at::Tensor inputs = head().second().to(type);
    const at::Tensor rows = backend.products().operand(looked_up.sorted(lookup_->rows()).to(type));
    const at::Tensor indices = looked_up.sorted(lookup_->table_rows());
    SumsOfProducts cross{at::zeros({3, lookup_->examples()}, scores.options().dtype(at::kDouble))};
    for (const Bucket& tokens : head().runs().buckets(device)) {
      const Bucket entries = looked_up.runs().bucket(tokens.examples, device);
      // Padding picks another example's scores, which may be NaN.
      const at::Tensor picked =
          scores.index({tokens.rows.unsqueeze(2), entries.padded(indices).unsqueeze(1)})
              .masked_fill_(tokens.is_padding.unsqueeze(2), 0);
      const InnerProducts met = backend.inner_products(tokens.padded(inputs), entries.padded(rows));
      tokens.place(backend.sums_of_products(doubled(picked), met.values), 1, cross.sums);
      cross.error = std::max(cross.error, met.error + backend.products().error_of(type, 16));
    }
    tally.add_sums(cross);
  }
};

}  // namespace

TermPtr tied_term(const TermPtr& lookup, const TermPtr& head) {
  if (auto even = std::dynamic_pointer_cast<LookupTerm>(lookup);
      even && dynamic_cast<const ProductTerm*>(head.get()) != nullptr) {
    return std::make_shared<EvenTiedTerm>(std::move(even), head);
  }
  if (auto ragged = std::dynamic_pointer_cast<SparseTerm>(lookup);
      ragged && dynamic_cast<const RaggedProductTerm*>(head.get()) != nullptr) {
    return std::make_shared<RaggedTiedTerm>(std::move(ragged), head);
  }
  return nullptr;
}

}  // namespace shoal::clipping
