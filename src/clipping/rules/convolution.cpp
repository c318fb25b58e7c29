// Convolutions in any number of dimensions, transposed ones included.

#include "src/clipping/terms/convolution.h"
#include "src/clipping/rules/rule.h"
#include "src/compat/nodes.h"

namespace shoal::clipping {
namespace {

Layouts convolution_layouts(const Operation& operation) {
  operation.refuse_if_mixing(operation.axis().dim != 0);
  return {operation.along(0, 0)};
}

Terms convolution_gradients(const Operation& operation, const at::Tensor& gradient) {
  auto& node = operation.as<ops::ConvolutionBackward0>();
  const std::int64_t spatial = operation.rank() - 2;
  // One value may stand for all dimensions.
  const auto for_each_dim = [&](const std::vector<c10::SymInt>& values) {
    return values.size() == 1 ? Shape(spatial, values[0].expect_int())
                              : Shape(C10_AS_INTARRAYREF_SLOW(values));
  };
  Terms terms(3);
  if (operation.needs(1)) {
    at::Tensor images = operation.by_example(operation.saved(node.input_), 0);
    at::Tensor responses = operation.by_example(gradient, 0);
    // A transposed convolution is the gradient of an ordinary one, with these two exchanged.
    if (node.transposed) {
      std::swap(images, responses);
    }
    terms[1] = convolution_term(images, responses,
                                {.weight = *operation.inputs[1],
                                 .stride = for_each_dim(node.stride),
                                 .padding = for_each_dim(node.padding),
                                 .dilation = for_each_dim(node.dilation),
                                 .groups = node.groups.expect_int()});
  }
  if (operation.needs(2)) {
    terms[2] = dense_term(operation.fold_to_channels(gradient));
  }
  return terms;
}

}  // namespace

void add_convolution_rules(RuleTable& table) {
  table.add({"ConvolutionBackward0"}, {convolution_layouts, convolution_gradients});
}

}  // namespace shoal::clipping
