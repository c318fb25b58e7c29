#include "src/model/outside_updates.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <mutex>

#include "src/compat/tensors.h"

namespace shoal::model {
namespace {

// One for the process, since several engines may take turns with one model.
struct ReleasedGradients {
  std::mutex mutex;
  std::unordered_map<const void*, compat::WeakMemory> memories;
  std::size_t size_to_prune_at = 0;
};

ReleasedGradients& released_gradients() {
  static ReleasedGradients released;
  return released;
}

bool is_released(const at::Tensor& gradient) {
  ReleasedGradients& released = released_gradients();
  const std::scoped_lock lock(released.mutex);
  return released.memories.contains(compat::memory_of(gradient));
}

at::Tensor gradient_of(const at::Tensor& parameter) {
  return parameter.is_leaf() ? parameter.grad() : at::Tensor();
}

}  // namespace

void mark_as_released(const at::Tensor& gradient) {
  ReleasedGradients& released = released_gradients();
  const std::scoped_lock lock(released.mutex);
  released.memories.try_emplace(compat::memory_of(gradient), gradient);
  if (released.memories.size() > released.size_to_prune_at) {
    std::erase_if(released.memories, [](const auto& entry) { return entry.second.expired(); });
    released.size_to_prune_at = 2 * released.memories.size();
  }
}

OutsideUpdates::OutsideUpdates(const NamedTensors& parameters) {
  for (const auto& [name, parameter] : parameters) {
    accepted_[compat::identity_of(parameter)].parameter = parameter;
  }
  accept({});
}

void OutsideUpdates::accept(const std::vector<at::Tensor>& optimized) {
  for (auto& [identity, accepted] : accepted_) {
    accepted = {.parameter = accepted.parameter};
    if (const at::Tensor gradient = gradient_of(accepted.parameter); gradient.defined()) {
      accepted.gradient.emplace(gradient);
      accepted.gradient_version = compat::version_of(gradient);
    }
  }
  probe_.reset();
  for (const at::Tensor& parameter : optimized) {
    if (parameter.requires_grad() && parameter.numel() > 0 &&
        (!probe_.defined() || parameter.numel() < probe_.numel())) {
      probe_ = parameter;
    }
    if (const auto found = accepted_.find(compat::identity_of(parameter));
        found != accepted_.end()) {
      found->second.is_optimized = true;
    }
  }
  probe_values_ = probe_.defined() ? probe_.detach().clone() : at::Tensor();
}

bool OutsideUpdates::Accepted::has_users_gradient() const {
  const at::Tensor now = gradient_of(parameter);
  if (!now.defined()) {
    return false;
  }
  // backward() adds to a gradient that is there, in place.
  const bool is_accounted_for = gradient && gradient->is_of(now)
                                    ? !is_optimized || compat::version_of(now) == gradient_version
                                    : is_released(now);
  return !is_accounted_for && (now.is_sparse() || now.any().item<bool>());
}

bool OutsideUpdates::would_follow_from(const std::vector<at::Tensor>& parameters) const {
  return std::ranges::any_of(parameters, [&](const at::Tensor& parameter) {
    const auto found = accepted_.find(compat::identity_of(parameter));
    return found != accepted_.end() && found->second.has_users_gradient();
  });
}

bool OutsideUpdates::have_happened() const {
  const bool has_users_gradient = std::ranges::any_of(accepted_, [](const auto& entry) {
    return entry.second.is_optimized && entry.second.has_users_gradient();
  });
  return has_users_gradient && probe_.defined() &&
         !probe_values_.to(probe_.options()).equal(probe_);
}

}  // namespace shoal::model
