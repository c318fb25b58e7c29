#include "src/compat/write_watch.h"

#include <c10/core/StorageImpl.h>

#include <mutex>
#include <unordered_map>

#include "src/compat/tensors.h"

namespace shoal::compat {
namespace {

// A storage calls its materializer before it gives out a writable pointer, and then forgets it. So
// one that does nothing serves as a seal. LibTorch 2.11 has only the materializer of copy-on-write,
// which would make an operator fail that first asks for the pointer inside a parallel loop.
template <typename Storage>
concept Sealable = requires(Storage& storage) { storage.clear_materializer(); };

template <typename Storage>
bool is_sealed(const Storage& storage) {
  if constexpr (Sealable<Storage>) {
    // Giving the memory to NumPy fixes its size, and copy-on-write gives it a context.
    return storage.has_materializer() && storage.resizable() &&
           storage.data_ptr().get() == storage.data_ptr().get_context();
  }
  return false;
}

template <typename Storage>
void seal(Storage& storage) {
  if constexpr (Sealable<Storage>) {
    if (!storage.has_materializer()) {
      storage.set_materializer([](Storage*) {});
    }
  }
}

bool has_plain_memory(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && tensor.has_storage() && !tensor.is_quantized() &&
         !tensor.is_nested() && !tensor.is_meta() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor.key_set().has(c10::DispatchKey::Python) && tensor.storage().resizable();
}

}  // namespace

// All watches of one storage share this, as one of them sealing it again would blind the others.
class WriteWatch::Memory {
 public:
  explicit Memory(c10::Storage storage) : storage_(std::move(storage)) {}

  static std::shared_ptr<Memory> of(const c10::Storage& storage) {
    static std::mutex mutex;
    static std::unordered_map<const c10::StorageImpl*, std::weak_ptr<Memory>> all;
    const std::scoped_lock lock(mutex);
    std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Memory>& known = all[storage.unsafeGetStorageImpl()];
    std::shared_ptr<Memory> memory = known.lock();
    if (!memory) {
      known = memory = std::make_shared<Memory>(storage);
    }
    return memory;
  }

  // Grows if anything may have written since the last call.
  std::int64_t count_writes() {
    const std::scoped_lock lock(mutex_);
    if (c10::StorageImpl& storage = *storage_.unsafeGetStorageImpl(); !is_sealed(storage)) {
      ++writes_;
      seal(storage);
    }
    return writes_;
  }

 private:
  std::mutex mutex_;
  c10::Storage storage_;
  std::int64_t writes_ = 0;
};

WriteWatch::WriteWatch(const at::Tensor& tensor) {
  if (has_plain_memory(tensor)) {
    memory_ = Memory::of(tensor.storage());
    writes_ = memory_->count_writes();
    view_ = values_of(tensor);
  }
}

bool WriteWatch::vouches_for(const at::Tensor& tensor) const {
  return memory_ && has_plain_memory(tensor) && tensor.storage().is_alias_of(view_.storage()) &&
         tensor.dtype() == view_.dtype() && tensor.storage_offset() == view_.storage_offset() &&
         tensor.sizes() == view_.sizes() && tensor.strides() == view_.strides() &&
         memory_->count_writes() == writes_;
}

}  // namespace shoal::compat
