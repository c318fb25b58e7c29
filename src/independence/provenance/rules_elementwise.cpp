// Operators that work element by element, beyond those that LibTorch tags as pointwise.

#include "src/independence/provenance/rule.h"

namespace shoal::provenance {
namespace {

// Each element is looked up among all the test elements.
Tags found_among(const Operands& operands) {
  Tags tags;
  for (const Input& input : operands.inputs) {
    tags =
        joined(tags, input.name == "elements" ? input.tags : Tags(input.tags.joined(operands.join)),
               operands.join);
  }
  return tags;
}

// Each element of `self` is looked up along the last dimension of the other inputs.
Tags searched(const Operands& operands) {
  Tags tags;
  for (const Input& input : operands.inputs) {
    const std::int64_t last = input.tags.rank() - 1;
    tags =
        joined(tags, input.name == "self" ? input.tags : input.tags.reduced({last}, operands.join),
               operands.join);
  }
  return tags;
}

}  // namespace

Tags elementwise(const Operands& operands) {
  const c10::IValue& reduction = operands.argument("reduction");
  if (reduction.isInt() && reduction.toInt() != 0 && operands.output.dim() == 0) {
    return operands.everything();
  }
  Tags tags;
  for (const Input& input : operands.inputs) {
    tags = joined(tags, input.tags, operands.join);
  }
  return tags;
}

void add_elementwise_rules(RuleTable& table) {
  // clang-format off
  table.add({
      // Copies and conversions
      "_to_copy", "clone", "lift_fresh_copy", "_pin_memory", "_conj_physical", "complex", "polar",
      "dequantize", "fake_quantize_per_tensor_affine_cachemask",
      // Arithmetic and choices
      "abs", "angle", "copysign", "floor_divide", "heaviside", "isnan", "masked_fill", "rsub", "sgn",
      "tril", "triu", "eq", "ne", "lt", "le", "gt", "ge", "nan_to_num", "clamp",
      "__lshift__", "__rshift__", "__ilshift__", "__irshift__", "_add_relu",
      // Activations
      "celu", "elu", "gelu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu",
      "log_sigmoid_forward", "mish", "_prelu_kernel", "rrelu_with_noise", "silu", "softplus",
      "softshrink", "threshold", "relu",
      // Their gradients, for a loss function that takes one itself
      "elu_backward", "gelu_backward", "hardsigmoid_backward", "hardswish_backward",
      "hardtanh_backward", "leaky_relu_backward", "mish_backward", "native_dropout_backward",
      "silu_backward", "softplus_backward", "mse_loss_backward", "hardshrink_backward",
      "softshrink_backward", "log_sigmoid_backward", "_prelu_kernel_backward", "_dirichlet_grad",
      "_standard_gamma_grad", "binary_cross_entropy_backward", "huber_loss_backward",
      "smooth_l1_loss_backward", "soft_margin_loss_backward",
      // Random draws with a parameter for each element
      "binomial", "native_dropout", "poisson", "_standard_gamma",
      // Losses
      "binary_cross_entropy", "binary_cross_entropy_with_logits", "huber_loss", "mse_loss",
      "smooth_l1_loss", "soft_margin_loss"},
      {elementwise});
  table.add({"bernoulli", "cauchy", "copy", "exponential", "fill", "geometric", "log_normal",
             "normal", "random", "uniform", "zero"},
            {.tags = elementwise, .overwrites_self = true});
  table.add({"empty_like", "full_like", "ones_like", "rand_like", "randint_like", "randn_like",
             "zeros_like", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_zeros"},
            {.tags = elementwise, .ignores_self = true});
  // clang-format on
  // With a condition alone, it is nonzero.
  table.add({"where"}, {.tags = elementwise, .only_if_primitive = true});
  table.add({"bucketize", "searchsorted"}, {searched});
  table.add({"isin"}, {found_among});
}

}  // namespace shoal::provenance
