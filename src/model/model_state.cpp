#include "src/model/model_state.h"

#include <ATen/ATen.h>

#include <cstring>
#include <mutex>

namespace shoal::clipping {
namespace {

at::Tensor copy_of(const at::Tensor& tensor) {
  return tensor.detach().clone();
}

at::Tensor raw_bytes(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.is_quantized() ? tensor.int_repr() : tensor.detach().to_dense();
  return dense.contiguous().flatten().as_strided({dense.numel()}, {1}).view(at::kByte);
}

bool same_bytes(const at::Tensor& first, const at::Tensor& second) {
  return std::memcmp(first.const_data_ptr(), second.const_data_ptr(), first.numel()) == 0;
}

// Compares pairs of tensors bit by bit, with one wait for the device in all.
class Comparisons {
 public:
  void add(const std::string& name, const at::Tensor& first, const at::Tensor& second) {
    const bool alike = first.sizes() == second.sizes() && first.dtype() == second.dtype() &&
                       first.device() == second.device();
    if (alike && (first.numel() == 0 || first.is_meta())) {
      return;
    }
    if (alike && !first.is_cpu()) {
      waiting_.push_back(name);
      flags_.push_back((raw_bytes(first) != raw_bytes(second)).any());
    } else if (!alike || !same_bytes(raw_bytes(first), raw_bytes(second))) {
      differing_.insert(name);
    }
  }

  std::set<std::string> differing() {
    const at::Tensor flags = flags_.empty() ? at::Tensor() : at::stack(flags_).cpu();
    for (std::int64_t i = 0; i < std::ssize(waiting_); ++i) {
      if (flags[i].item<bool>()) {
        differing_.insert(waiting_[i]);
      }
    }
    return differing_;
  }

 private:
  std::set<std::string> differing_;
  std::vector<std::string> waiting_;
  std::vector<at::Tensor> flags_;
};

// The buffer may by now be a view of the user's data, so it gets new memory, not new values.
void put_back(const at::Tensor& buffer, const at::Tensor& value) {
  buffer.set_data(copy_of(value));
}

std::int64_t version_of(const at::Tensor& tensor) {
  return tensor.is_inference() ? 0 : tensor._version();
}

}  // namespace

void ModelState::remember() {
  remembered_.clear();
  for (const auto& [name, buffer] : model_.buffers()) {
    if (buffer.defined()) {
      remembered_.emplace(name, copy_of(buffer));
    }
  }
  versions_.clear();
  for (const auto& [name, parameter] : model_.parameters) {
    versions_.push_back(version_of(parameter));
  }
}

BufferChanges ModelState::undo_changes() {
  for (std::size_t i = 0; i < versions_.size(); ++i) {
    const auto& [name, parameter] = model_.parameters[i];
    if (version_of(parameter) != versions_[i]) {
      changed_parameters_.insert(name);
    }
  }
  const NamedTensors buffers = model_.buffers();
  Comparisons comparisons;
  for (const auto& [name, buffer] : buffers) {
    if (!buffer.defined()) {
      continue;
    }
    if (const auto found = remembered_.find(name); found != remembered_.end()) {
      comparisons.add(name, buffer, found->second);
    } else {
      new_buffers_.insert(name);
    }
  }
  const std::set<std::string> changed = comparisons.differing();
  BufferChanges changes;
  for (const auto& [name, buffer] : buffers) {
    if (!changed.contains(name)) {
      continue;
    }
    changes.emplace(name, copy_of(buffer));
    put_back(buffer, remembered_.at(name));
  }
  return changes;
}

void ModelState::apply(const BufferChanges& changes) const {
  if (changes.empty()) {
    return;
  }
  for (const auto& [name, buffer] : model_.buffers()) {
    if (const auto found = changes.find(name); found != changes.end()) {
      put_back(buffer, found->second);
    }
  }
}

std::vector<at::Tensor> ModelState::parameter_sums() const {
  std::vector<at::Tensor> sums;
  sums.reserve(model_.parameters.size());
  for (const auto& [name, parameter] : model_.parameters) {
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
    comparisons.add(model_.parameters[i].first, now[i], earlier[i]);
  }
  changed_parameters_.merge(comparisons.differing());
}

void BufferAgreement::add(const BufferChanges& changes) {
  if (calls_++ == 0) {
    first_ = changes;
    return;
  }
  Comparisons comparisons;
  for (const auto& [name, value] : first_) {
    if (!changes.contains(name)) {
      disputed_.insert(name);
    }
  }
  for (const auto& [name, value] : changes) {
    if (const auto found = first_.find(name); found != first_.end()) {
      comparisons.add(name, value, found->second);
    } else {
      disputed_.insert(name);
    }
  }
  disputed_.merge(comparisons.differing());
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

}  // namespace shoal::clipping
