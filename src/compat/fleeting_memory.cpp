#include "src/compat/fleeting_memory.h"

#include <mutex>
#include <unordered_set>

#include "src/compat/memory.h"

namespace shoal::compat {
namespace {

struct FleetingSet {
  std::mutex mutex;
  std::unordered_multiset<const void*> memories;
};

FleetingSet& fleeting_set() {
  // Never destroyed, as a step may be dropped while the process exits.
  static auto* const set = new FleetingSet;
  return *set;
}

}  // namespace

FleetingMemory::FleetingMemory(std::vector<at::Tensor> tensors) : tensors_(std::move(tensors)) {
  const std::scoped_lock lock(fleeting_set().mutex);
  for (const at::Tensor& tensor : tensors_) {
    fleeting_set().memories.insert(memory_of(tensor));
  }
}

FleetingMemory::~FleetingMemory() {
  const std::scoped_lock lock(fleeting_set().mutex);
  for (const at::Tensor& tensor : tensors_) {
    fleeting_set().memories.extract(memory_of(tensor));
  }
}

bool is_fleeting(const at::Tensor& tensor) {
  const std::scoped_lock lock(fleeting_set().mutex);
  return fleeting_set().memories.contains(memory_of(tensor));
}

}  // namespace shoal::compat
