#include "src/model/model_state.h"

#include <ATen/ATen.h>

#include <mutex>

#include "src/compat/tensors.h"
#include "src/model/bitwise.h"

namespace shoal::model {

void ModelState::remember(BufferCopies::Watches watches) {
  end_call();
  buffers_.update(model_.buffers(), watches);
  watches_ = watches;
  versions_.clear();
  for (const auto& [name, parameter] : parameters_) {
    versions_.push_back(compat::version_of(parameter));
  }
}

BufferChanges ModelState::end_call() {
  if (!in_call_) {
    return {};
  }
  for (std::size_t i = 0; i < versions_.size(); ++i) {
    const auto& [name, parameter] = parameters_[i];
    if (compat::version_of(parameter) != versions_[i]) {
      changed_parameters_.insert(name);
    }
  }
  const NamedTensors buffers = model_.buffers();
  for (const auto& [name, buffer] : buffers) {
    if (buffer.defined() && !buffers_.has(name)) {
      new_buffers_.insert(name);
    }
  }
  BufferChanges changes = buffers_.undo_changes(buffers, watches_);
  watches_ = BufferCopies::Watches::trusted;
  in_call_ = false;
  return changes;
}

void ModelState::apply(const BufferChanges& changes) const {
  if (!changes.empty()) {
    apply_changes(changes, model_.buffers());
  }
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

std::function<void()> save_random_state(const Model& model, at::Device device) {
  std::vector<std::pair<at::Generator, at::Tensor>> states;
  const auto save = [&](at::Device of) {
    at::Generator generator = at::globalContext().defaultGenerator(of);
    const std::scoped_lock lock(generator.mutex());
    states.emplace_back(generator, generator.get_state());
  };
  save(at::kCPU);
  if (!device.is_cpu()) {
    save(device);
  }
  return [states, restore_host = model.save_host_state()]() mutable {
    for (auto& [generator, state] : states) {
      const std::scoped_lock lock(generator.mutex());
      generator.set_state(state);
    }
    restore_host();
  };
}

}  // namespace shoal::model
