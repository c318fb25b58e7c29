// Operations that work along the dimensions that their caller names, and treat all others alike.

#include <algorithm>

#include "src/clipping/rules/rule.h"
#include "src/compat/nodes.h"

namespace shoal::clipping {
namespace {

// An empty list stands for every dimension.
Shape named_dims(std::int64_t dim) {
  return {dim};
}
Shape named_dims(const std::vector<std::int64_t>& dims) {
  return {dims.begin(), dims.end()};
}
Shape named_dims(const std::vector<c10::SymInt>& dims) {
  return Shape(C10_AS_INTARRAYREF_SLOW(dims));
}
Shape named_dims(const c10::OptionalArray<std::int64_t>& dims) {
  return dims.list ? named_dims(*dims.list) : Shape();
}

// The output has the input's dimensions, or lacks those that were worked along.
Layouts layouts_beside(const Operation& operation, const Shape& dims) {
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

template <typename Backward>
Layouts beside_its_dims(const Operation& operation) {
  const auto& node = operation.as<Backward>();
  if constexpr (requires { node.dims; }) {
    return layouts_beside(operation, named_dims(node.dims));
  } else {
    return layouts_beside(operation, named_dims(node.dim));
  }
}

}  // namespace

void add_dimension_rules(RuleTable& table) {
#define SHOAL_ADD_RULE(Backward) table.add({#Backward}, {beside_its_dims<ops::Backward>})
  SHOAL_ADD_RULE(AmaxBackward0);
  SHOAL_ADD_RULE(AminBackward0);
  SHOAL_ADD_RULE(CummaxBackward0);
  SHOAL_ADD_RULE(CumminBackward0);
  SHOAL_ADD_RULE(CumprodBackward0);
  SHOAL_ADD_RULE(CumsumBackward0);
  SHOAL_ADD_RULE(FftC2CBackward0);
  SHOAL_ADD_RULE(FftC2RBackward0);
  SHOAL_ADD_RULE(FftR2CBackward0);
  SHOAL_ADD_RULE(FlipBackward0);
  SHOAL_ADD_RULE(GatherBackward0);
  SHOAL_ADD_RULE(GluBackward0);
  SHOAL_ADD_RULE(IndexAddBackward0);
  SHOAL_ADD_RULE(IndexCopyBackward0);
  SHOAL_ADD_RULE(KthvalueBackward0);
  SHOAL_ADD_RULE(LinalgVectorNormBackward0);
  SHOAL_ADD_RULE(LogSoftmaxBackward0);
  SHOAL_ADD_RULE(LogcumsumexpBackward0);
  SHOAL_ADD_RULE(LogsumexpBackward0);
  SHOAL_ADD_RULE(MaxBackward0);
  SHOAL_ADD_RULE(MeanBackward1);
  SHOAL_ADD_RULE(MedianBackward1);
  SHOAL_ADD_RULE(MinBackward0);
  SHOAL_ADD_RULE(NansumBackward0);
  SHOAL_ADD_RULE(NormBackward1);
  SHOAL_ADD_RULE(NormBackward3);
  SHOAL_ADD_RULE(ProdBackward1);
  SHOAL_ADD_RULE(RollBackward0);
  SHOAL_ADD_RULE(SafeSoftmaxBackward0);
  SHOAL_ADD_RULE(ScatterAddBackward0);
  SHOAL_ADD_RULE(ScatterBackward0);
  SHOAL_ADD_RULE(ScatterBackward1);
  SHOAL_ADD_RULE(SliceScatterBackward0);
  SHOAL_ADD_RULE(SoftmaxBackward0);
  SHOAL_ADD_RULE(SortBackward0);
  SHOAL_ADD_RULE(SortBackward1);
  SHOAL_ADD_RULE(StdBackward0);
  SHOAL_ADD_RULE(StdMeanBackward0);
  SHOAL_ADD_RULE(SumBackward1);
  SHOAL_ADD_RULE(TopkBackward0);
  SHOAL_ADD_RULE(VarBackward0);
  SHOAL_ADD_RULE(VarMeanBackward0);
#undef SHOAL_ADD_RULE
}

}  // namespace shoal::clipping
