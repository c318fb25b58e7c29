#include "src/clipping/backends/backend.h"

#include <ATen/ATen.h>

#include "src/clipping/types.h"

namespace shoal::clipping {

at::Tensor per_example(const at::Tensor& weights, const at::Tensor& tensor) {
  Shape shape(tensor.dim(), 1);
  shape[0] = weights.numel();
  return light_reshape(weights, shape);
}

at::Tensor tokens_of(const at::Tensor& factor, const at::Tensor& like) {
  const bool is_time_major = like.size(1) > 1 && like.stride(0) < like.stride(1);
  return light_reshape(is_time_major ? factor.transpose(0, 1) : factor,
                       {factor.size(0) * factor.size(1), factor.size(2)});
}

const at::Tensor& Weights::in_bfloat16_parts() const {
  if (!parts_.defined()) {
    const at::Tensor high = values_.to(at::kBFloat16);
    const at::Tensor rest = values_ - high;
    const at::Tensor middle = rest.to(at::kBFloat16);
    parts_ = at::stack({high, middle, (rest - middle).to(at::kBFloat16)});
  }
  return parts_;
}

at::Tensor Backend::products_of_examples(const at::Tensor& first, const at::Tensor& second) const {
  return at::bmm(light_transpose(first), second);
}

at::Tensor Backend::products_of_runs(const at::Tensor& first, const at::Tensor& second,
                                     const Runs& runs) const {
  const at::Tensor products = first.new_zeros({runs.examples(), first.size(1), second.size(1)});
  for (const Bucket& bucket : runs.buckets(first.device())) {
    bucket.place(products_of_examples(bucket.padded(first), bucket.padded(second)), 0, products);
  }
  return products;
}

SumsOfProducts Backend::gram_sums_of_runs(const at::Tensor& first, const at::Tensor& second,
                                          const Runs& runs) const {
  SumsOfProducts all{first.new_zeros({3, runs.examples()}, at::kDouble)};
  for (const Bucket& bucket : runs.buckets(first.device())) {
    const auto gram = [&](const at::Tensor& factor) {
      const at::Tensor rows = bucket.padded(factor);
      return inner_products(rows, rows);
    };
    const InnerProducts one = gram(first);
    const InnerProducts other = gram(second);
    bucket.place(sums_of_products(one.values, other.values), 1, all.sums);
    all.error = std::max(all.error, one.error + other.error);
  }
  return all;
}

// The narrower factor is the cheaper to scale.
void Backend::add_weighted_products(const at::Tensor& target, const at::Tensor& first,
                                    const at::Tensor& second, const at::Tensor& weights) const {
  const auto tokens = [&](const at::Tensor& factor, bool is_scaled) {
    return tokens_of(is_scaled && weights.defined() ? scaled(factor, weights) : factor, first);
  };
  const bool scales_first = first.size(2) < second.size(2);
  add_product(target, tokens(first, scales_first), tokens(second, !scales_first));
}

at::Tensor Backend::product(const at::Tensor& left, const at::Tensor& right) const {
  const at::Tensor result = left.new_zeros({left.size(0), right.size(1)});
  add_product(result, left.t(), right);
  return result;
}

at::Tensor Products::operand(const at::Tensor& factor) const {
  if (!round_float32 || factor.scalar_type() != at::kFloat) {
    return factor;
  }
  // TF32 lacks the last 13 bits. Cutting them off keeps NaN and infinity as they are.
  return factor.view(at::kInt).bitwise_and(-(1 << 13)).view(at::kFloat);
}

}  // namespace shoal::clipping
