// Operations that work on their trailing dimensions, and treat the leading ones as a batch.

#include "src/clipping/rules/rule.h"

namespace shoal::clipping {
namespace {

// For an operation that works on the last `count` dimensions of its output.
Rule on_trailing(std::int64_t count) {
  return {[count](const Operation& operation) {
    if (operation.owners.is_sole()) {
      return operation.all_of_sole_owner();
    }
    const std::int64_t dim = operation.axis().dim;
    operation.refuse_if_mixing(dim >= operation.rank() - count);
    return operation.all_along(dim);
  }};
}

// The output is the input without dimension 1, the classes.
Layouts layout_beside_classes(const Operation& operation) {
  const std::int64_t dim = operation.axis().dim;
  return {operation.along(0, dim == 0 ? 0 : dim + 1)};
}

// The input is [time, batch, classes].
Layouts time_major_layout(const Operation& operation) {
  return {operation.along(0, 1)};
}

}  // namespace

void add_leading_dimension_rules(RuleTable& table) {
  table.add({"ViewAsComplexBackward0"}, on_trailing(0));
  table.add({"ReflectionPad1DBackward0", "ReplicationPad1DBackward0", "UpsampleLinear1DBackward0",
             "UpsampleNearest1DBackward0", "UpsampleNearestExact1DBackward0", "ViewAsRealBackward0",
             "ThnnFusedGruCellBackward0", "ThnnFusedLstmCellBackward0"},
            on_trailing(1));
  table.add(
      {"AdaptiveAvgPool2DBackward0", "AdaptiveMaxPool2DBackward0", "AvgPool2DBackward0",
       "FractionalMaxPool2DBackward0", "Im2ColBackward0", "MaxPool2DBackward0",
       "MaxPool2DWithIndicesBackward0", "MaxUnpool2DBackward0", "ReflectionPad2DBackward0",
       "ReplicationPad2DBackward0", "UpsampleBicubic2DAaBackward0", "UpsampleBicubic2DBackward0",
       "UpsampleBilinear2DAaBackward0", "UpsampleBilinear2DBackward0", "UpsampleNearest2DBackward0",
       "UpsampleNearestExact2DBackward0"},
      on_trailing(2));
  table.add({"AdaptiveAvgPool3DBackward0", "AdaptiveMaxPool3DBackward0", "AvgPool3DBackward0",
             "Col2ImBackward0", "CudnnGridSamplerBackward0", "GridSampler2DBackward0",
             "MaxPool3DWithIndicesBackward0", "MaxUnpool3DBackward0", "PixelShuffleBackward0",
             "PixelUnshuffleBackward0", "ReflectionPad3DBackward0", "ReplicationPad3DBackward0",
             "UpsampleNearest3DBackward0", "UpsampleNearestExact3DBackward0",
             "UpsampleTrilinear3DBackward0"},
            on_trailing(3));
  table.add(
      {"ScaledDotProductCudnnAttentionBackward0", "ScaledDotProductEfficientAttentionBackward0",
       "ScaledDotProductFlashAttentionBackward0", "ScaledDotProductFlashAttentionForCpuBackward0"},
      on_trailing(2));
  table.add({"MultiMarginLossBackward0", "MultilabelMarginLossBackward0", "NllLoss2DBackward0",
             "NllLossBackward0"},
            {layout_beside_classes});
  table.add(
      {"CtcLossBackward0", "CtcLossBackward1", "CudnnCtcLossBackward0", "CudnnCtcLossBackward1"},
      {time_major_layout});
}

}  // namespace shoal::clipping
