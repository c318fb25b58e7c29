#include "src/model/gradients.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <unordered_set>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/compat/tensors.h"

namespace shoal::model {

void require_safe_optimizer(const Optimizer& optimizer, const Model& model) {
  if (optimizer.reevaluates_loss) {
    throw PrivacyError(
        "the optimizer evaluates the loss itself, as L-BFGS does, and would see losses and "
        "gradients without noise. Use one that reads only .grad, such as SGD or Adam");
  }
  std::unordered_set<const void*> known;
  for (const auto& [name, parameter] : model.parameters) {
    known.insert(compat::identity_of(parameter));
  }
  const std::vector<at::Tensor> parameters = optimizer.parameters();
  for (std::size_t position = 0; position < parameters.size(); ++position) {
    const at::Tensor& parameter = parameters[position];
    if (parameter.requires_grad() && !known.contains(compat::identity_of(parameter))) {
      throw PrivacyError(
          detail::text("the optimizer's parameter ", position, ", of shape ", parameter.sizes(),
                       ", is not in the model, so its gradient would be ",
                       "neither clipped nor noised. Add it to the model, freeze it, or ",
                       "take it out of the optimizer"));
    }
  }
}

void clear_gradients(const Model& model, const std::vector<at::Tensor>& optimized) {
  const auto clear = [](const at::Tensor& parameter) {
    if (parameter.defined() && parameter.is_leaf() && parameter.grad().defined()) {
      parameter.mutable_grad().reset();
    }
  };
  for (const auto& [name, parameter] : model.parameters) {
    clear(parameter);
  }
  std::ranges::for_each(optimized, clear);
}

}  // namespace shoal::model
