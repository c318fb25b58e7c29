#include "src/model/model_state.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "src/compat/fleeting_memory.h"
#include "src/model/bitwise.h"

namespace shoal::model {

void ModelState::remember(BufferCopies::Watches watches) {
  end_call();
  buffers_.update(model_.buffers(), watches);
  watches_ = watches;
  copies_.update();
}

CallEffects ModelState::end_call(bool keep_caches) {
  if (!in_call_) {
    return {};
  }
  CallEffects effects;
  const NamedTensors buffers = model_.buffers();
  for (const auto& [name, tensor] : model_.other_state()) {
    if (marks_.has(tensor)) {
      data_in_other_state_.insert(name);
    }
  }
  for (const auto& [name, parameter] : parameters_) {
    if (marks_.has(parameter)) {
      effects.reached_by_data.insert(name);
    }
  }
  for (const auto& [name, buffer] : buffers) {
    if (!buffer.defined()) {
      continue;
    }
    const bool has_data = marks_.has(buffer);
    if (keep_caches && !has_data && buffers_.was_replaced(name, buffer) && model_.is_cache(name)) {
      buffers_.adopt(name, buffer);
    } else if (!buffers_.has(name)) {
      new_buffers_.insert(name);
    } else if (has_data) {
      effects.reached_by_data.insert(name);
    }
  }

  effects.changes = buffers_.undo_changes(buffers, watches_, transfer_);
  changed_parameters_.merge(copies_.undo_changes(effects.changes));
  for (const NamedTensors* tensors : {&parameters_, &buffers}) {
    for (const auto& [name, tensor] : *tensors) {
      if (effects.reached_by_data.contains(name)) {
        marks_.clear(tensor);
      }
    }
  }
  watches_ = BufferCopies::Watches::trusted;
  in_call_ = false;
  return effects;
}

void ModelState::apply(const Changes& changes) const {
  if (!changes.empty()) {
    apply_changes(changes, model_.buffers());
    copies_.apply(changes);
  }
}

bool ModelState::is_own_memory(const at::Tensor& tensor) const {
  return copies_.is_parameter(tensor) || buffers_.is_buffer(tensor) || compat::is_fleeting(tensor);
}

bool ModelState::is_parameter(const std::string& name) const {
  return std::ranges::find(parameters_, name, &NamedTensors::value_type::first) !=
         parameters_.end();
}

std::vector<at::Tensor> ModelState::parameter_sums() const {
  std::vector<at::Tensor> sums;
  sums.reserve(parameters_.size());
  for (const auto& [name, parameter] : parameters_) {
    // Integers add up exactly, so that no change is lost in rounding.
    const at::Tensor bytes = raw_bytes(parameter);
    const bool in_words = bytes.numel() % 4 == 0 && bytes.storage_offset() % 4 == 0;
    sums.push_back(in_words ? bytes.view(at::kInt).sum(at::kInt) : bytes.sum());
  }
  return sums;
}

void ModelState::compare_parameter_sums(const std::vector<at::Tensor>& earlier) {
  const std::vector<at::Tensor> now = parameter_sums();
  Comparisons comparisons;
  for (std::size_t i = 0; i < now.size(); ++i) {
    comparisons.add(parameters_[i].first, now[i], earlier[i]);
  }
  changed_parameters_.merge(comparisons.differing());
}

}  // namespace shoal::model
