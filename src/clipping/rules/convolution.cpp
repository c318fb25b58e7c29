// Convolutions in any number of dimensions, transposed ones included.

#include "src/clipping/terms/convolution.h"
#include "src/clipping/rules/rule.h"
#include "src/compat/saved_layers.h"

namespace shoal::clipping {
namespace {

Layouts convolution_layouts(const Operation& operation) {
  operation.refuse_if_mixing(operation.axis().dim != 0);
  return {operation.along(0, 0)};
}

Terms convolution_gradients(const Operation& operation, const at::Tensor& gradient,
                            const Backend& /*backend*/) {
  const auto saved = compat::saved_convolution(operation.node);
  const std::int64_t spatial = operation.rank() - 2;
  // One value may stand for all dimensions.
  const auto for_each_dim = [&](at::IntArrayRef values) {
    return values.size() == 1 ? Shape(spatial, values[0]) : Shape(values);
  };
  Terms terms(3);
  if (operation.needs(1)) {
    const RowSorter sorter = operation.sorter(gradient.device());
    at::Tensor images = sorter.sorted(saved.input.read());
    at::Tensor responses = sorter.sorted(gradient);
    // A transposed convolution is the gradient of an ordinary one, with these two exchanged.
    if (saved.transposed) {
      std::swap(images, responses);
    }
    const Convolution convolution{.weight = *operation.inputs[1],
                                  .stride = for_each_dim(saved.stride),
                                  .padding = for_each_dim(saved.padding),
                                  .dilation = for_each_dim(saved.dilation),
                                  .groups = saved.groups,
                                  .places = Shape(responses.sizes().slice(2))};
    terms[1] = std::make_shared<ConvolutionTerm>(
        ConvolvedBatch{images, responses, convolution, sorter.runs()});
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
