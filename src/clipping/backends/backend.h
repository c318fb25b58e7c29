#pragma once

// The arithmetic of clipping. The terms say what to compute, and a back end says how.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "src/clipping/backends/convolution.h"
#include "src/clipping/backends/runs.h"

namespace shoal::clipping {

// The type for norms and sums: never below float32.
inline at::ScalarType wide_type(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

// `weights`, shaped to scale the examples of `tensor`.
at::Tensor per_example(const at::Tensor& weights, const at::Tensor& tensor);

// The order of the tokens is of no account to a sum, so it is the one that `like` has in memory.
// This gives [B * T, width] of [B, T, width] in that order.
at::Tensor tokens_of(const at::Tensor& factor, const at::Tensor& like);

// The most that one rounding to float32 changes a number, relatively.
inline constexpr double kFloatRounding = 0x1p-24;
// The same for a result of Backend::squared_row_norms.
inline constexpr double kRowNormError = 16 * kFloatRounding;

struct InnerProducts {
  // [B, T, S], in at least float32.
  at::Tensor values;
  // The most that rounding may have moved one, over the sum of its terms' sizes.
  double error = 0;
};

struct SumsOfProducts {
  // [3, B], as from Backend::sums_of_products.
  at::Tensor sums;
  // The most that rounding may have moved the first, over the second.
  double error = 0;
};

// A convolution's inputs, and the gradients of its outputs. Both are [images, channels, ...].
struct ConvolvedBatch {
  at::Tensor images;
  at::Tensor responses;
  Convolution convolution;
  // Which images each example has.
  Runs runs;
};

struct ExampleGradients {
  // [B, ...], with any strides.
  at::Tensor values;
  // Their squared norms, if those came cheaply.
  at::Tensor squares;
};

// One number for each example, in the sum's type and on its device.
class Weights {
 public:
  explicit Weights(at::Tensor values) : values_(std::move(values)) {}

  const at::Tensor& values() const { return values_; }
  // [3, B] in bf16. Each column adds up to its weight.
  const at::Tensor& in_bfloat16_parts() const;

 private:
  at::Tensor values_;
  mutable at::Tensor parts_;
};

// What a back end's matrix products do with their operands.
struct Products {
  // They take bf16, and give float32.
  bool take_bfloat16 = false;
  // They may round float32 to TF32.
  bool round_float32 = false;

  // Whether an operand of this type has fewer bits than float32, so that scaling it moves its norm.
  bool are_coarse_for(at::ScalarType type) const {
    return (type == at::kBFloat16 && take_bfloat16) || (type != at::kDouble && round_float32);
  }
  // `factor`, without the bits that a product may drop. So every product reads the same numbers.
  at::Tensor operand(const at::Tensor& factor) const;
  // As InnerProducts::error, for a product of tensors that need not be operands.
  double error_of(at::ScalarType type, std::int64_t depth) const {
    const auto terms = static_cast<double>(depth);
    return type == at::kDouble ? terms * 0x1p-53
                               : terms * kFloatRounding + (round_float32 ? 0x1p-9 : 0);
  }
  // The type in which to form gradients whose norms are taken afterwards.
  at::ScalarType gradient_type(const at::Tensor& factor) const {
    return factor.scalar_type() == at::kBFloat16 && take_bfloat16 ? at::kBFloat16
                                                                  : wide_type(factor);
  }
};

class Backend {
 public:
  struct Traits {
    Products products;
    // Small pieces of work share a launch, up to this many values.
    std::int64_t values_in_launch = 0;
    // A loop may read its tensors.
    bool is_host = false;
    // It has kernels that suit patches, and its convolutions round no more than its products.
    bool convolves = false;
  };

  explicit Backend(Traits traits) : traits_(traits) {}
  virtual ~Backend() = default;

  const Traits& traits() const { return traits_; }
  const Products& products() const { return traits_.products; }

  // [B] in double, of [B, ...]. The error does not grow with the rows' length.
  virtual at::Tensor squared_row_norms(const at::Tensor& rows) const = 0;
  // Of the rows of the operands [B, T, width] and [B, S, width], which may be one tensor.
  virtual InnerProducts inner_products(const at::Tensor& first, const at::Tensor& second) const = 0;
  // [3, N] in double, of two [N, T, S]: the sum of the elementwise products, the sum of their
  // sizes, and the largest sizes in the two added up.
  virtual at::Tensor sums_of_products(const at::Tensor& first, const at::Tensor& second) const = 0;
  // The same of the two Gram matrices of each example, for the operands [B, T, m] and [B, T, n].
  // It is empty unless this back end gains by never holding the whole batch's.
  virtual std::optional<SumsOfProducts> gram_sums(const at::Tensor& /*first*/,
                                                  const at::Tensor& /*second*/) const {
    return std::nullopt;
  }

  // first[i]^T @ second[i], of [B, T, m] and [B, T, n].
  virtual at::Tensor products_of_examples(const at::Tensor& first, const at::Tensor& second) const;
  // Of [rows, m] and [rows, n], for each run of rows: the product first^T @ second, and the sums of
  // the products of the two Gram matrices.
  virtual at::Tensor products_of_runs(const at::Tensor& first, const at::Tensor& second,
                                      const Runs& runs) const;
  virtual SumsOfProducts gram_sums_of_runs(const at::Tensor& first, const at::Tensor& second,
                                           const Runs& runs) const;

  // The operand [B, ...] with each example multiplied by its weight, as an operand.
  virtual at::Tensor scaled(const at::Tensor& operand, const at::Tensor& weights) const = 0;
  // target += first^T @ second, of the operands [K, m] and [K, n].
  virtual void add_product(const at::Tensor& target, const at::Tensor& first,
                           const at::Tensor& second) const = 0;
  // The same for the tokens of the operands [B, T, m] and [B, T, n], with each example multiplied
  // by its weight, if there are any. Coarse operands must be scaled beforehand.
  virtual void add_weighted_products(const at::Tensor& target, const at::Tensor& first,
                                     const at::Tensor& second, const at::Tensor& weights) const;
  // left @ right, of one type.
  at::Tensor product(const at::Tensor& left, const at::Tensor& right) const;
  // [N], of [B, N], with no more rounding than the weights' type has.
  virtual at::Tensor weighted_sum(const at::Tensor& rows, const Weights& weights) const = 0;

  // Each example's gradients [B, width] of a layer norm's scale and shift. The first two arguments
  // are [B * T, width] in any shape, and the others [B * T].
  virtual std::pair<at::Tensor, at::Tensor> layer_norm_gradients(
      const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& means,
      const at::Tensor& inverse_deviations, std::int64_t examples) const = 0;

  // The same [images, channels] for a group norm. The last two arguments are [images, groups].
  virtual std::pair<at::Tensor, at::Tensor> group_norm_gradients(
      const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& means,
      const at::Tensor& inverse_deviations) const = 0;
  // Of the weight, computed in `type`.
  virtual ExampleGradients convolution_gradients(const ConvolvedBatch& batch,
                                                 at::ScalarType type) const = 0;

 private:
  Traits traits_;
};

}  // namespace shoal::clipping
