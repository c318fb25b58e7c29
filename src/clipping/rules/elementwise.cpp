// Operations in which each element of the result depends on one element of each input.

#include "src/clipping/rules/rule.h"

namespace shoal::clipping {
namespace {

Layouts broadcast_all(const Operation& operation) {
  Layouts layouts;
  for (std::size_t input = 0; input < operation.inputs.size(); ++input) {
    layouts.push_back(operation.broadcast(input));
  }
  return layouts;
}

Layouts broadcast_first(const Operation& operation) {
  return {operation.broadcast(0)};
}

}  // namespace

void add_elementwise_rules(RuleTable& table) {
  // clang-format off
  table.add({
      // Arithmetic
      "AddBackward0", "AddBackward1", "AddcdivBackward0", "AddcmulBackward0", "DivBackward0",
      "DivBackward1", "DivBackward2", "DivBackward3", "FmodBackward0", "LerpBackward0",
      "LerpBackward1", "MulBackward0", "MulBackward1", "NegBackward0", "PowBackward0",
      "PowBackward1", "PowBackward2", "ReciprocalBackward0", "RemainderBackward0", "RsqrtBackward0",
      "RsubBackward0", "RsubBackward1", "SqrtBackward0", "SubBackward0", "SubBackward1",
      // Functions
      "AbsBackward0", "AcosBackward0", "AcoshBackward0", "AngleBackward0", "AsinBackward0",
      "AsinhBackward0", "Atan2Backward0", "AtanBackward0", "AtanhBackward0", "CeilBackward0",
      "ComplexBackward0", "ConjBackward0", "CosBackward0", "CoshBackward0", "DigammaBackward0",
      "ErfBackward0", "ErfcBackward0", "ErfinvBackward0", "Exp2Backward0", "ExpBackward0",
      "Expm1Backward0", "FloorBackward0", "HypotBackward0", "LgammaBackward0", "Log10Backward0",
      "Log1PBackward0", "Log2Backward0", "LogBackward0", "LogaddexpBackward0", "LogitBackward0",
      "NanToNumBackward0", "PolarBackward0", "RoundBackward0", "SgnBackward0", "SignBackward0",
      "SinBackward0", "SinhBackward0", "TanBackward0", "TruncBackward0", "XlogyBackward0",
      "XlogyBackward1", "XlogyBackward2",
      // Choices
      "ClampBackward0", "ClampBackward1", "ClampMaxBackward0", "ClampMaxBackward1",
      "ClampMinBackward0", "ClampMinBackward1", "FillBackward0", "FillBackward2", "FmaxBackward0",
      "FminBackward0", "MaskedFillBackward0", "MaximumBackward0", "MinimumBackward0",
      "NativeDropoutBackward0", "TrilBackward0", "TriuBackward0", "WhereBackward0", "ZeroBackward0",
      compat::kCopyNodeName,
      // Activations
      "CeluBackward0", "CeluBackward1", "EluBackward0", "EluBackward1", "GeluBackward0",
      "HardshrinkBackward0", "HardsigmoidBackward0", "HardswishBackward0", "HardtanhBackward0",
      "LeakyReluBackward0", "LeakyReluBackward1", "LogSigmoidBackward0", "MishBackward0",
      "PreluKernelBackward0", "ReluBackward0", "RreluWithNoiseBackward0", "RreluWithNoiseBackward1",
      "SigmoidBackward0", "SiluBackward0", "SoftplusBackward0", "SoftshrinkBackward0",
      "TanhBackward0", "ThresholdBackward0", "ThresholdBackward1",
      // Losses: a reduced one has no example axis, so the trace never comes through it.
      "BinaryCrossEntropyBackward0", "BinaryCrossEntropyWithLogitsBackward0", "HuberLossBackward0",
      "MseLossBackward0", "SmoothL1LossBackward0", "SoftMarginLossBackward0"},
      {broadcast_all});
  // clang-format on

  // These overwrite elements of their first input with values from anywhere in the second.
  table.add({"FillBackward1", "FillBackward3", "IndexFillBackward0", "IndexFillBackward1",
             "MaskedFillBackward1", "MaskedScatterBackward0"},
            {broadcast_first});
}

}  // namespace shoal::clipping
