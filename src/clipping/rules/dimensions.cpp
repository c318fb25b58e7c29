// Operations that work along the dimensions that their caller names, and treat all others alike.

#include <algorithm>

#include "src/clipping/rules/rule.h"
#include "src/compat/saved_dims.h"

namespace shoal::clipping {
namespace {

// The output has the input's dimensions, or lacks those that were worked along. An empty list
// stands for every dimension.
Layouts layouts_beside(const Operation& operation, const Shape& dims) {
  if (operation.owners.is_sole()) {
    return operation.all_of_sole_owner();
  }
  operation.refuse_if_mixing(dims.empty());
  const std::int64_t rank =
      operation.needs(0) ? std::ssize(*operation.inputs[0]) : operation.rank();
  const auto is_named = [&](std::int64_t dim) {
    return std::ranges::any_of(dims, [&](auto named) { return wrap_dim(named, rank) == dim; });
  };
  std::int64_t dim = operation.axis().dim;
  if (rank != operation.rank()) {
    for (std::int64_t earlier = 0; earlier <= dim; ++earlier) {
      dim += is_named(earlier) ? 1 : 0;
    }
  }
  operation.refuse_if_mixing(is_named(dim));
  return operation.all_along(dim);
}

Rule beside_its_dims(compat::DimsReader read_dims) {
  return {[read_dims](const Operation& operation) {
    return layouts_beside(operation, read_dims(operation.node));
  }};
}

}  // namespace

void add_dimension_rules(RuleTable& table) {
  // clang-format off
  const auto names = {
      "AmaxBackward0", "AminBackward0", "CummaxBackward0", "CumminBackward0", "CumprodBackward0",
      "CumsumBackward0", "FftC2CBackward0", "FftC2RBackward0", "FftR2CBackward0", "FlipBackward0",
      "GluBackward0", "KthvalueBackward0", "LinalgVectorNormBackward0", "LogSoftmaxBackward0",
      "LogcumsumexpBackward0", "LogsumexpBackward0", "MaxBackward0", "MeanBackward1",
      "MedianBackward1", "MinBackward0", "NansumBackward0", "NormBackward1", "NormBackward3",
      "ProdBackward1", "RollBackward0", "SafeSoftmaxBackward0", "ScatterBackward1",
      "SliceScatterBackward0", "SoftmaxBackward0", "SortBackward0", "SortBackward1", "StdBackward0",
      "StdMeanBackward0", "SumBackward1", "TopkBackward0", "VarBackward0", "VarMeanBackward0"};
  // clang-format on
  for (const char* name : names) {
    table.add({name}, beside_its_dims(compat::dims_reader(name)));
  }
}

}  // namespace shoal::clipping
