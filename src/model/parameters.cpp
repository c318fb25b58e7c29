#include "src/model/parameters.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <unordered_set>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/compat/tensors.h"

namespace shoal::model {

std::vector<at::Tensor> parameters_of(const Slots& slots) {
  std::vector<at::Tensor> parameters;
  parameters.reserve(slots.size());
  for (const Slot& slot : slots) {
    parameters.push_back(slot.parameter);
  }
  return parameters;
}

Parameters::Parameters(NamedTensors named) : all_(std::move(named)) {
  // LibTorch lists a bias that was turned off as an undefined tensor.
  std::erase_if(all_, [](const auto& entry) { return !entry.second.defined(); });
  std::unordered_set<const void*> seen;
  for (const auto& [name, parameter] : all_) {
    trainable_.push_back(parameter.requires_grad());
    if (!parameter.requires_grad() || !seen.insert(compat::identity_of(parameter)).second) {
      continue;
    }
    detail::require(
        parameter.is_leaf() && parameter.is_floating_point() && parameter.layout() == at::kStrided,
        "Parameter '", name,
        "' must be a dense leaf tensor of real numbers. Convert it or freeze it.");
    detail::require(slots_.empty() || parameter.device() == slots_[0].parameter.device(),
                    "Parameter '", name, "' is on ", parameter.device(),
                    ", unlike those before it. Move all trainable parameters to one device.");
    slots_.push_back({name, parameter, size()});
  }
  detail::require(size() > 0,
                  "The model has no trainable parameter. Set requires_grad on at least one.");
}

std::int64_t Parameters::size() const {
  return slots_.empty() ? 0 : slots_.back().offset + slots_.back().parameter.numel();
}

at::TensorOptions Parameters::sum_options() const {
  const bool any_double = std::ranges::any_of(
      slots_, [](const Slot& slot) { return slot.parameter.scalar_type() == at::kDouble; });
  return at::device(slots_[0].parameter.device()).dtype(any_double ? at::kDouble : at::kFloat);
}

void Parameters::require_same_trainable() const {
  for (std::size_t i = 0; i < all_.size(); ++i) {
    const auto& [name, parameter] = all_[i];
    if (parameter.requires_grad() != trainable_[i]) {
      throw PrivacyError("Parameter '" + name + "' was " + (trainable_[i] ? "frozen" : "unfrozen") +
                         " after the engine was made. Set requires_grad before making the engine; "
                         "to hold a parameter still for a while, set its learning rate to 0.");
    }
  }
}

void Parameters::assign_gradients(const at::Tensor& noisy_mean) const {
  for (const Slot& slot : slots_) {
    const at::Tensor& parameter = slot.parameter;
    // Detached, because zero_grad() detaches a gradient in place, which a view does not allow.
    const at::Tensor view = compat::values_of(slot.view_of(noisy_mean));
    const bool fits = parameter.is_contiguous() && parameter.dtype() == view.dtype() &&
                      parameter.device() == view.device();
    parameter.mutable_grad() = fits ? view : at::empty_like(parameter).copy_(view);
  }
}

}  // namespace shoal::model
