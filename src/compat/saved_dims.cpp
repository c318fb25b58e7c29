#include "src/compat/saved_dims.h"

#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "src/compat/generated_nodes.h"

namespace shoal::compat {
namespace {

template <typename Backward>
Shape dims_of(Node node) {
  const auto& fields = fields_of<Backward>(node);
  if constexpr (requires { fields.dims; }) {
    return Shape(plain_ints(fields.dims));
  } else if constexpr (requires { plain_int(fields.dim); }) {
    return {plain_int(fields.dim)};
  } else {
    return Shape(plain_ints(fields.dim));
  }
}

}  // namespace

DimsReader dims_reader(const std::string& node_name) {
#define SHOAL_READER(Backward) std::make_pair(#Backward, &dims_of<ops::Backward>)
  static const std::unordered_map<std::string, DimsReader> readers{
      SHOAL_READER(AmaxBackward0),         SHOAL_READER(AminBackward0),
      SHOAL_READER(CummaxBackward0),       SHOAL_READER(CumminBackward0),
      SHOAL_READER(CumprodBackward0),      SHOAL_READER(CumsumBackward0),
      SHOAL_READER(FftC2CBackward0),       SHOAL_READER(FftC2RBackward0),
      SHOAL_READER(FftR2CBackward0),       SHOAL_READER(FlipBackward0),
      SHOAL_READER(GluBackward0),

      SHOAL_READER(KthvalueBackward0),     SHOAL_READER(LinalgVectorNormBackward0),
      SHOAL_READER(LogSoftmaxBackward0),   SHOAL_READER(LogcumsumexpBackward0),
      SHOAL_READER(LogsumexpBackward0),    SHOAL_READER(MaxBackward0),
      SHOAL_READER(MeanBackward1),         SHOAL_READER(MedianBackward1),
      SHOAL_READER(MinBackward0),          SHOAL_READER(NansumBackward0),
      SHOAL_READER(NormBackward1),         SHOAL_READER(NormBackward3),
      SHOAL_READER(ProdBackward1),         SHOAL_READER(RollBackward0),
      SHOAL_READER(SafeSoftmaxBackward0),  SHOAL_READER(ScatterBackward1),
      SHOAL_READER(SliceScatterBackward0), SHOAL_READER(SoftmaxBackward0),
      SHOAL_READER(SortBackward0),         SHOAL_READER(SortBackward1),
      SHOAL_READER(StdBackward0),          SHOAL_READER(StdMeanBackward0),
      SHOAL_READER(SumBackward1),          SHOAL_READER(TopkBackward0),
      SHOAL_READER(VarBackward0),          SHOAL_READER(VarMeanBackward0),
  };
#undef SHOAL_READER
  const auto found = readers.find(node_name);
  if (found == readers.end()) {
    throw std::logic_error("The dimensions of " + node_name +
                           " cannot be read. Add it to the list in dims_reader().");
  }
  return found->second;
}

}  // namespace shoal::compat
