#include "src/model/buffer_copies.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "shoal/privacy/errors.h"
#include "src/model/bitwise.h"

namespace shoal::model {
namespace {

// Comparing fewer values takes microseconds, and misses nothing.
constexpr std::int64_t kFewestWatchedValues = 1 << 14;

at::Tensor copy_of(const at::Tensor& tensor) {
  return tensor.detach().clone();
}

// The buffer may by now be a view of the user's data, so it gets new memory, not new values.
void put_back(const at::Tensor& buffer, const at::Tensor& value) {
  buffer.set_data(copy_of(value));
}

// New memory would cost a page fault for every page.
at::Tensor copy_reusing(const at::Tensor& earlier, const at::Tensor& buffer) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested();
  };
  const bool fits = earlier.defined() && is_plain(earlier) && is_plain(buffer) &&
                    earlier.sizes() == buffer.sizes() && earlier.strides() == buffer.strides() &&
                    earlier.dtype() == buffer.dtype() && earlier.device() == buffer.device();
  return fits ? earlier.copy_(buffer.detach()) : copy_of(buffer);
}

}  // namespace

void BufferCopies::watch(const std::string& name, const at::Tensor& buffer, Copy& copy) const {
  const bool worth_watching = buffer.numel() >= kFewestWatchedValues && !missed_.contains(name);
  copy.watch = worth_watching ? compat::WriteWatch(buffer) : compat::WriteWatch();
  copy.original.emplace(buffer);
  copy.memory = compat::memory_of(buffer);
}

void BufferCopies::adopt(const std::string& name, const at::Tensor& buffer) {
  Copy& copy = copies_[name];
  copy.values = copy_of(buffer);
  watch(name, buffer, copy);
}

bool BufferCopies::was_replaced(const std::string& name, const at::Tensor& buffer) const {
  const auto found = copies_.find(name);
  return found == copies_.end() || found->second.memory != compat::memory_of(buffer);
}

bool BufferCopies::is_buffer(const at::Tensor& tensor) const {
  return std::ranges::any_of(copies_, [memory = compat::memory_of(tensor)](const auto& entry) {
    return entry.second.memory == memory;
  });
}

std::set<std::string> BufferCopies::drop_false_watches(const NamedTensors& buffers) {
  Comparisons comparisons;
  for (const auto& [name, buffer] : buffers) {
    const auto found = copies_.find(name);
    if (buffer.defined() && found != copies_.end() && found->second.watch.vouches_for(buffer)) {
      comparisons.add(name, buffer, found->second.values);
    }
  }
  std::set<std::string> changed = comparisons.differing();
  for (const std::string& name : changed) {
    copies_.at(name).watch = {};
    missed_.insert(name);
  }
  return changed;
}

void BufferCopies::update(const NamedTensors& buffers, Watches watches) {
  if (watches == Watches::verified) {
    for (const std::string& name : drop_false_watches(buffers)) {
      warn("The buffer '" + name +
           "' was changed through a raw pointer since the last check, so shoal cannot tell when. "
           "If the loss function did it, the buffer may hold data that epsilon does not cover. "
           "Change buffers with torch's operators. This one is now compared after every call.");
    }
  }
  std::map<std::string, Copy> copies;
  for (const auto& [name, buffer] : buffers) {
    if (!buffer.defined() || copies.contains(name)) {
      continue;
    }
    const auto found = copies_.find(name);
    Copy copy = found == copies_.end() ? Copy{} : found->second;
    if (!copy.watch.vouches_for(buffer)) {
      copy.values = copy_reusing(copy.values, buffer);
      watch(name, buffer, copy);
    }
    copies.emplace(name, std::move(copy));
  }
  copies_ = std::move(copies);
}

Changes BufferCopies::undo_changes(const NamedTensors& buffers, Watches watches,
                                   compat::HostTransfer& transfer) {
  if (watches == Watches::verified) {
    drop_false_watches(buffers);
  }
  NamedTensors suspects;
  Comparisons comparisons;
  for (const auto& [name, buffer] : buffers) {
    const auto found = copies_.find(name);
    if (buffer.defined() && found != copies_.end() && !found->second.watch.vouches_for(buffer)) {
      suspects.emplace_back(name, buffer);
      comparisons.add(name, buffer, found->second.values);
    }
  }
  const std::set<std::string> changed = comparisons.differing(transfer);
  Changes changes;
  for (const auto& [name, buffer] : suspects) {
    Copy& copy = copies_.at(name);
    if (changed.contains(name)) {
      changes.emplace(name, copy_of(buffer));
      put_back(buffer, copy.values);
    }
    watch(name, buffer, copy);
  }
  return changes;
}

void apply_changes(const Changes& changes, const NamedTensors& buffers) {
  for (const auto& [name, buffer] : buffers) {
    if (const auto found = changes.find(name); found != changes.end()) {
      put_back(buffer, found->second);
    }
  }
}

}  // namespace shoal::model
