// Users' rules speak of rows and dimensions; this turns them into rules about layouts.

#include <ATen/ATen.h>

#include "privacy/base/require.h"
#include "shoal/clipping_rule.h"
#include "src/clipping/rules/rule.h"

namespace shoal::clipping {
namespace {

Layouts user_layouts(const ClippingRule& rule, const Operation& operation) {
  const auto dims = rule.input_dims(operation.node.backward(), operation.axis().dim);
  operation.refuse_if_mixing(dims.empty());
  detail::require(dims.size() == operation.inputs.size(), "input_dims for ", operation.node.name(),
                  " must give one entry for each of its ", operation.inputs.size(),
                  " tensor inputs, got ", dims.size());
  Layouts layouts(dims.size());
  for (std::size_t input = 0; input < dims.size(); ++input) {
    if (dims[input] && operation.needs(input)) {
      layouts[input] =
          operation.along(input, wrap_dim(*dims[input], std::ssize(*operation.inputs[input])));
    }
  }
  return layouts;
}

Terms user_gradients(const ClippingRule& rule, const Operation& operation,
                     const at::Tensor& gradient) {
  const std::int64_t dim = operation.axis().dim;
  const Layouts layouts = user_layouts(rule, operation);
  Terms terms(layouts.size());
  for (std::size_t input = 0; input < terms.size(); ++input) {
    if (!operation.needs(input) || layouts[input].kind == Layout::owned) {
      continue;
    }
    const at::Tensor rows = rule.row_gradients(operation.node.backward(), input, gradient, dim);
    Shape expected = *operation.inputs[input];
    expected.insert(expected.begin(), operation.output[dim]);
    detail::require(rows.defined() && rows.sizes().equals(expected), "row_gradients for input ",
                    input, " of ", operation.node.name(), " must give one gradient of shape ",
                    at::IntArrayRef(*operation.inputs[input]), " for each row");
    terms[input] = dense_term(operation.sum_by_example(rows.detach()));
  }
  return terms;
}

}  // namespace
}  // namespace shoal::clipping

void shoal::register_rule(const std::string& node_name, ClippingRule rule) {
  using clipping::Operation;
  detail::require(static_cast<bool>(rule.input_dims), "The rule for '", node_name,
                  "' needs input_dims");
  const auto kept = std::make_shared<const ClippingRule>(std::move(rule));
  clipping::Rule converted{
      [kept](const Operation& operation) { return clipping::user_layouts(*kept, operation); }};
  if (kept->row_gradients) {
    converted.gradients = [kept](const Operation& operation, const at::Tensor& gradient,
                                 const clipping::Backend& /*backend*/) {
      return clipping::user_gradients(*kept, operation, gradient);
    };
  }
  clipping::add_user_rule(node_name, std::move(converted));
}
