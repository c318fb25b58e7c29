#include "src/independence/provenance/shadow.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "src/compat/interception.h"
#include "src/compat/memory.h"
#include "src/compat/sparse.h"

namespace shoal::provenance {
namespace {

// An entry that outlives its tensor can keep malloc from reusing the tensor's place. So the table
// is swept as often as the work on new tensors hides: after this many bytes of them for each entry.
constexpr std::size_t kBytesBetweenSweeps = 4096;

struct ShadowTable {
  struct Entry {
    compat::WeakMemory memory;
    std::shared_ptr<Shadow> shadow;
  };

  std::mutex mutex;
  std::unordered_map<const void*, Entry> entries;
  std::size_t bytes_since_sweep = 0;
};

// Never destroyed: Python may be gone by then, and a storage may refer to it.
ShadowTable& shadow_table() {
  static auto* const table = new ShadowTable;
  return *table;
}

}  // namespace

std::shared_ptr<Shadow> find_shadow(const at::Tensor& tensor) {
  ShadowTable& table = shadow_table();
  const std::scoped_lock lock(table.mutex);
  const auto found = table.entries.find(compat::memory_of(tensor));
  return found == table.entries.end() ? nullptr : found->second.shadow;
}

std::shared_ptr<Shadow> find_or_add_shadow(const at::Tensor& tensor) {
  ShadowTable& table = shadow_table();
  std::unique_lock lock(table.mutex);
  const void* const memory = compat::memory_of(tensor);
  if (const auto found = table.entries.find(memory); found != table.entries.end()) {
    return found->second.shadow;
  }
  auto shadow = std::make_shared<Shadow>();
  table.entries.emplace(memory, ShadowTable::Entry{compat::WeakMemory(tensor), shadow});
  if (tensor.is_cpu() && compat::is_plainly_strided(tensor)) {
    table.bytes_since_sweep += tensor.storage().nbytes();
  }
  if (table.bytes_since_sweep > kBytesBetweenSweeps * table.entries.size()) {
    lock.unlock();
    forget_freed_memory();
  }
  return shadow;
}

void forget_shadow(const at::Tensor& tensor) {
  // The tensor keeps its storage alive, so dropping the entry frees nothing under the lock.
  ShadowTable& table = shadow_table();
  const std::scoped_lock lock(table.mutex);
  table.entries.erase(compat::memory_of(tensor));
}

void forget_freed_memory() {
  // Destroyed after the lock is released, as that may wait for Python.
  std::vector<ShadowTable::Entry> freed;
  ShadowTable& table = shadow_table();
  const std::scoped_lock lock(table.mutex);
  table.bytes_since_sweep = 0;
  for (auto entry = table.entries.begin(); entry != table.entries.end();) {
    if (entry->second.memory.expired()) {
      freed.push_back(std::move(entry->second));
      entry = table.entries.erase(entry);
    } else {
      ++entry;
    }
  }
}

bool holds_data(const at::Tensor& tensor) {
  if (tensor.defined() && compat::is_sparse(tensor)) {
    const compat::NoInterception unseen;
    const auto [values, places, starts] = compat::parts_of(tensor);
    if (holds_data(values) || holds_data(places) || holds_data(starts)) {
      return true;
    }
  }
  const auto shadow = tensor.defined() ? find_shadow(tensor) : nullptr;
  return shadow && std::ranges::any_of(shadow->pattern.tags(), &Tag::is_private);
}

}  // namespace shoal::provenance
