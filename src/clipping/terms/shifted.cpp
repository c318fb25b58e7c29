#include "src/clipping/terms/shifted.h"

#include <ATen/ATen.h>

namespace shoal::clipping {
namespace {

// |g + a d|^2 = |g|^2 + 2 a (g . d) + a^2 |d|^2, so the direction is never copied for an example.
class ShiftedTerm final : public Term {
 public:
  // `base` may be null, for zero.
  ShiftedTerm(TermPtr base, std::vector<Shift> shifts)
      : base_(std::move(base)), shifts_(std::move(shifts)) {}

  Shape shape() const override { return Shape(shifts_[0].direction.sizes()); }

  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override {
    at::Tensor sums = base_ ? base_->dense(backend, first, count, type) : at::Tensor();
    for (const auto& [amounts, direction] : shifts_) {
      const at::Tensor values = direction.to(type).unsqueeze(0);
      const at::Tensor factors = per_example(amounts.narrow(0, first, count).to(type), values);
      sums = sums.defined() ? at::addcmul(sums, factors, values) : factors * values;
    }
    return sums;
  }

  void add_squared_norms(NormTally& tally) override {
    const Backend& backend = tally.backend();
    if (base_) {
      base_->add_squared_norms(tally);
    }
    for (std::size_t one = 0; one < shifts_.size(); ++one) {
      const auto& [amounts, direction] = shifts_[one];
      const at::Tensor wide = amounts.to(at::kDouble);
      tally.add_squares(wide.square() * exact_product(direction, direction));
      if (base_) {
        add_twice(tally, base_->inner_products_with(backend, direction, amounts.numel()), wide);
      }
      for (std::size_t other = 0; other < one; ++other) {
        const at::Tensor product = exact_product(direction, shifts_[other].direction);
        add_twice(tally,
                  {at::stack({product, product.abs(), at::zeros_like(product)}).unsqueeze(1),
                   kRowNormError},
                  wide * shifts_[other].amounts);
      }
    }
  }

  void add_weighted(const Backend& backend, const at::Tensor& target,
                    const Weights* weights) const override {
    if (base_) {
      base_->add_weighted(backend, target, weights);
    }
    for (const auto& [amounts, direction] : shifts_) {
      const at::Tensor wide = amounts.to(at::kDouble);
      target.addcmul_(direction, (weights != nullptr ? wide * weights->values() : wide).sum());
    }
  }

  // A direction that is not finite has every example erased.
  void erase(const at::Tensor& examples) override {
    if (base_) {
      base_->erase(examples);
    }
    for (auto& [amounts, direction] : shifts_) {
      amounts = amounts.index_fill(0, examples, 0);
      direction = direction.nan_to_num(0, 0, 0);
    }
  }

  bool is_coarse(const Backend& backend) const override {
    return base_ && base_->is_coarse(backend);
  }

  void scale(const Backend& backend, const at::Tensor& weights) override {
    base_->scale(backend, weights);
    for (Shift& shift : shifts_) {
      shift.amounts = shift.amounts.to(at::kDouble) * weights;
    }
  }

 private:
  // In double, in which no square of a float32 number underflows.
  static at::Tensor exact_product(const at::Tensor& first, const at::Tensor& second) {
    constexpr std::int64_t kValuesAtOnce = std::int64_t{1} << 16;
    const std::int64_t step = first.is_cpu() ? kValuesAtOnce : kValuesAtOnce << 8;
    const Tensors lefts = first.flatten().split(step);
    const Tensors rights = first.is_same(second) ? lefts : second.flatten().split(step);
    Tensors sums;
    for (std::size_t part = 0; part < lefts.size(); ++part) {
      const at::Tensor left = lefts[part].to(at::kDouble);
      sums.push_back(left.dot(first.is_same(second) ? left : rights[part].to(at::kDouble)));
    }
    return at::stack(sums).sum();
  }

  // Where a cross term cancels the squared norms, it is as large as they are, so it carries their
  // error too.
  static void add_twice(NormTally& tally, const SumsOfProducts& products,
                        const at::Tensor& amounts) {
    const at::Tensor sizes = amounts.abs();
    tally.add_sums({products.sums * at::stack({amounts, sizes, sizes}).mul_(2), products.error});
  }

  TermPtr base_;
  std::vector<Shift> shifts_;
};

}  // namespace

std::vector<Use> shifted(std::vector<Use> uses, const std::vector<Shift>& shifts) {
  std::vector<Shift> whole = shifts;
  for (Shift& shift : whole) {
    shift.direction = shift.direction.to(wide_type(shift.direction)).contiguous();
  }
  std::int64_t covered = 0;
  for (Use& use : uses) {
    std::vector<Shift> parts = whole;
    for (Shift& part : parts) {
      part.direction = use.view.of(part.direction);
    }
    covered += parts[0].direction.numel();
    use.term = std::make_shared<ShiftedTerm>(std::move(use.term), std::move(parts));
  }
  if (covered == whole[0].direction.numel()) {
    return uses;
  }
  // The rest shares the others' places, but is zero there.
  for (Shift& shift : whole) {
    shift.direction = shift.direction.clone();
    for (const Use& use : uses) {
      use.view.of(shift.direction).zero_();
    }
  }
  const View view = View::whole(whole[0].direction.sizes());
  uses.push_back({view, std::make_shared<ShiftedTerm>(nullptr, std::move(whole))});
  return uses;
}

}  // namespace shoal::clipping
