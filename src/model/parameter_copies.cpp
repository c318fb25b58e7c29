#include "src/model/parameter_copies.h"

#include <ATen/ATen.h>

#include "src/compat/memory.h"
#include "src/compat/tensors.h"
#include "src/model/bitwise.h"

namespace shoal::model {

void ParameterCopies::update() {
  originals_.clear();
  by_memory_.clear();
  for (const auto& [name, parameter] : parameters_) {
    by_memory_.emplace(compat::memory_of(parameter), originals_.size());
    const bool is_plain = compat::is_plainly_strided(parameter) && !compat::is_wrapper(parameter);
    originals_.push_back(
        {is_plain ? compat::values_of(parameter) : at::Tensor(), compat::version_of(parameter)});
  }
}

bool ParameterCopies::is_parameter(const at::Tensor& tensor) const {
  return by_memory_.contains(compat::memory_of(tensor));
}

void ParameterCopies::before_write(const at::Tensor& tensor) {
  const auto [first, last] = by_memory_.equal_range(compat::memory_of(tensor));
  for (auto entry = first; entry != last; ++entry) {
    Original& original = originals_[entry->second];
    if (original.memory.defined() && !original.values.defined()) {
      original.values = original.memory.clone();
    }
  }
}

std::set<std::string> ParameterCopies::undo_changes(Changes& changes) {
  std::set<std::string> lost;
  std::vector<std::size_t> touched;
  Changes now;
  Comparisons comparisons;
  for (std::size_t i = 0; i < originals_.size(); ++i) {
    const auto& [name, parameter] = parameters_[i];
    const Original& original = originals_[i];
    const bool moved = original.memory.defined() &&
                       compat::memory_of(parameter) != compat::memory_of(original.memory);
    if (moved || original.values.defined()) {
      touched.push_back(i);
      now[name] = parameter.detach().clone();
      comparisons.add(name, parameter,
                      original.values.defined() ? original.values : original.memory);
    } else if (compat::version_of(parameter) != original.version) {
      lost.insert(name);
    }
  }
  for (const std::string& name : comparisons.differing()) {
    changes[name] = now[name];
  }
  for (const std::size_t i : touched) {
    Original& original = originals_[i];
    if (original.values.defined()) {
      original.memory.copy_(std::exchange(original.values, {}));
    }
    parameters_[i].second.set_data(original.memory);
    original.version = compat::version_of(parameters_[i].second);
  }
  return lost;
}

void ParameterCopies::apply(const Changes& changes) const {
  for (const auto& [name, parameter] : parameters_) {
    const auto found = changes.find(name);
    if (found == changes.end()) {
      continue;
    }
    if (found->second.sizes() == parameter.sizes() && found->second.dtype() == parameter.dtype()) {
      compat::values_of(parameter).copy_(found->second);
    } else {
      parameter.set_data(found->second.clone());
    }
  }
}

}  // namespace shoal::model
