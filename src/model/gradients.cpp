#include "src/model/gradients.h"

#include <ATen/ATen.h>

#include <unordered_set>

#include "privacy/base/require.h"

namespace shoal::detail {

void require_safe_optimizer(const Optimizer& optimizer, const Model& model) {
  if (optimizer.reevaluates_loss) {
    throw PrivacyError(
        "the optimizer evaluates the loss itself, as L-BFGS does, and would see losses and "
        "gradients without noise. Use one that reads only .grad, such as SGD or Adam");
  }
  std::unordered_set<const at::TensorImpl*> known;
  for (const auto& [name, parameter] : model.parameters) {
    known.insert(parameter.unsafeGetTensorImpl());
  }
  const std::vector<at::Tensor> parameters = optimizer.parameters();
  for (std::size_t position = 0; position < parameters.size(); ++position) {
    const at::Tensor& parameter = parameters[position];
    if (parameter.requires_grad() && !known.contains(parameter.unsafeGetTensorImpl())) {
      throw PrivacyError(text("the optimizer's parameter ", position, ", of shape ",
                              parameter.sizes(), ", is not in the model, so its gradient would be ",
                              "neither clipped nor noised. Add it to the model, freeze it, or ",
                              "take it out of the optimizer"));
    }
  }
}

void clear_gradients(const Model& model, const Optimizer& optimizer) {
  const auto clear = [](const at::Tensor& parameter) {
    if (parameter.defined() && parameter.is_leaf() && parameter.grad().defined()) {
      parameter.mutable_grad().reset();
    }
  };
  for (const auto& [name, parameter] : model.parameters) {
    clear(parameter);
  }
  std::ranges::for_each(optimizer.parameters(), clear);
}

void assign_gradients(const std::vector<clipping::Slot>& slots, const at::Tensor& noisy_mean) {
  for (const clipping::Slot& slot : slots) {
    const at::Tensor& parameter = slot.parameter;
    // Detached, because zero_grad() detaches a gradient in place, which a view does not allow.
    const at::Tensor view = slot.view_of(noisy_mean).variable_data();
    const bool fits = parameter.is_contiguous() && parameter.dtype() == view.dtype() &&
                      parameter.device() == view.device();
    parameter.mutable_grad() = fits ? view : at::empty_like(parameter).copy_(view);
  }
}

}  // namespace shoal::detail
