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

std::vector<at::Tensor> parameters_of(const Slots& slots) {
  std::vector<at::Tensor> parameters;
  parameters.reserve(slots.size());
  for (const Slot& slot : slots) {
    parameters.push_back(slot.parameter);
  }
  return parameters;
}

Parameters::Parameters(const Model& model) : all_(model.parameters), sharding_(model.sharding) {
  // LibTorch lists a bias that was turned off as an undefined tensor.
  std::erase_if(all_, [](const auto& entry) { return !entry.second.defined(); });
  lay_out_slots();
  after_calls_ = trainable_ = trainable_now();
}

void Parameters::lay_out_slots() {
  Slots slots;
  std::vector<std::int64_t> sizes(1);
  std::int64_t position = 0;
  std::unordered_set<const void*> seen;
  for (const auto& [name, listed] : all_) {
    if (!listed.requires_grad() || !seen.insert(compat::identity_of(listed)).second) {
      continue;
    }
    const detail::ShardedParameter* sharded = detail::find_sharded(sharding(), listed);
    const at::Tensor& parameter = sharded == nullptr ? listed : sharded->whole;
    detail::require(
        parameter.is_leaf() && parameter.is_floating_point() && parameter.layout() == at::kStrided,
        "Parameter '", name,
        "' must be a dense leaf tensor of real numbers. Convert it or freeze it.");
    detail::require(slots.empty() || parameter.device() == slots[0].parameter.device(),
                    "Parameter '", name, "' is on ", parameter.device(),
                    ", unlike those before it. Move all trainable parameters to one device.");
    const std::size_t window = sharded == nullptr ? 0 : sharded->unit + 1;
    sizes.resize(std::max(sizes.size(), window + 1));
    slots.push_back({name, parameter, sharded, window, sizes[window], position});
    sizes[window] += parameter.numel();
    position += parameter.numel();
  }
  detail::require(position > 0,
                  "The model has no trainable parameter. Set requires_grad on at least one.");
  slots_ = std::move(slots);
  window_sizes_ = std::move(sizes);
}

std::int64_t Parameters::size() const {
  return slots_.back().position + slots_.back().parameter.numel();
}

at::TensorOptions Parameters::sum_options() const {
  const bool any_double = std::ranges::any_of(
      slots_, [](const Slot& slot) { return slot.listed().scalar_type() == at::kDouble; });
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
    lay_out_slots();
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
    if (first->window != 0) {
      ++first;
      continue;
    }
    const at::TensorOptions type = first->parameter.options().requires_grad(false);
    const auto last = std::find_if(first, slots_.end(), [&](const Slot& slot) {
      return slot.window != 0 || slot.parameter.dtype() != type.dtype() ||
             slot.parameter.device() != type.device();
    });
    const std::int64_t start = first->offset;
    const Slot& final_slot = *std::prev(last);
    const at::Tensor values =
        noisy_mean.slice(0, start, final_slot.offset + final_slot.parameter.numel()).to(type);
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
