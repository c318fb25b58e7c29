#include "src/model/parameters.h"

#include <ATen/ATen.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <unordered_set>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/compat/light_views.h"
#include "src/compat/tensors.h"
#include "src/model/outside_updates.h"

namespace shoal::model {
namespace {

Slots slots_for(const NamedTensors& parameters) {
  Slots slots;
  std::int64_t size = 0;
  std::unordered_set<const void*> seen;
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.requires_grad() || !seen.insert(compat::identity_of(parameter)).second) {
      continue;
    }
    detail::require(
        parameter.is_leaf() && parameter.is_floating_point() && parameter.layout() == at::kStrided,
        "Parameter '", name,
        "' must be a dense leaf tensor of real numbers. Convert it or freeze it.");
    detail::require(slots.empty() || parameter.device() == slots[0].parameter.device(),
                    "Parameter '", name, "' is on ", parameter.device(),
                    ", unlike those before it. Move all trainable parameters to one device.");
    slots.push_back({name, parameter, size});
    size += parameter.numel();
  }
  detail::require(size > 0,
                  "The model has no trainable parameter. Set requires_grad on at least one.");
  return slots;
}

}  // namespace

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
  slots_ = slots_for(all_);
  after_calls_ = trainable_ = trainable_now();
}

std::int64_t Parameters::size() const {
  return slots_.empty() ? 0 : slots_.back().offset + slots_.back().parameter.numel();
}

at::TensorOptions Parameters::sum_options() const {
  const bool any_double = std::ranges::any_of(
      slots_, [](const Slot& slot) { return slot.parameter.scalar_type() == at::kDouble; });
  return at::device(slots_[0].parameter.device()).dtype(any_double ? at::kDouble : at::kFloat);
}

std::int64_t Parameters::fingerprint() const {
  return static_cast<std::int64_t>(std::hash<std::vector<bool>>()(trainable_));
}

std::vector<bool> Parameters::trainable_now() const {
  std::vector<bool> trainable;
  trainable.reserve(all_.size());
  for (const auto& [name, parameter] : all_) {
    trainable.push_back(parameter.requires_grad());
  }
  return trainable;
}

bool Parameters::update() {
  const std::vector<bool> now = trainable_now();
  for (std::size_t i = 0; i < all_.size(); ++i) {
    if (now[i] != trainable_[i] && after_calls_[i] != trainable_[i]) {
      throw PrivacyError("Parameter '" + all_[i].first + "' was " +
                         (now[i] ? "unfrozen" : "frozen") +
                         " by the loss function, whose choice may depend on the data. Set its "
                         "requires_grad back, and change it only between steps.");
    }
  }
  const bool has_changed = now != trainable_;
  if (has_changed) {
    slots_ = slots_for(all_);
  }
  after_calls_ = trainable_ = now;
  return has_changed;
}

void Parameters::note_what_the_calls_froze() {
  after_calls_ = trainable_now();
}

void Parameters::assign_gradients(const at::Tensor& noisy_mean) const {
  // Neighbours of one type share one conversion.
  for (auto first = slots_.begin(); first != slots_.end();) {
    const at::TensorOptions type = first->parameter.options().requires_grad(false);
    const auto last = std::find_if(first, slots_.end(), [&](const Slot& slot) {
      return slot.parameter.dtype() != type.dtype() || slot.parameter.device() != type.device();
    });
    const std::int64_t start = first->offset;
    const at::Tensor values =
        noisy_mean.slice(0, start, last == slots_.end() ? size() : last->offset).to(type);
    for (; first != last; ++first) {
      const at::Tensor& parameter = first->parameter;
      // No view that autograd knows of, because zero_grad() detaches a gradient in place.
      const at::Tensor view =
          compat::light_view(values, parameter.sizes(), c10::contiguous_strides(parameter.sizes()),
                             first->offset - start);
      parameter.mutable_grad() =
          parameter.is_contiguous() ? view : at::empty_like(parameter).copy_(view);
      mark_as_released(parameter.grad());
    }
  }
}

}  // namespace shoal::model
