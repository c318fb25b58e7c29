#pragma once

// The memory behind tensors, for code that keeps notes about it.

#include <ATen/core/Tensor.h>

#include <optional>

namespace shoal::compat {

// Its values lie in its own storage, where its sizes and strides say.
inline bool is_plainly_strided(const at::Tensor& tensor) {
  return tensor.has_storage() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

// It stands for other tensors, and an operator on it turns into operators on those: a subclass
// with __torch_dispatch__, or a tensor inside vmap or torch.func.grad.
inline bool is_wrapper(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kWrappers(
      {c10::DispatchKey::Python, c10::DispatchKey::Functionalize,
       c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper});
  return tensor.key_set().has_any(kWrappers);
}

// A meta tensor, or one of those with which torch.compile traces a function.
inline bool has_no_values(const at::Tensor& tensor) {
  return tensor.is_meta() ||
         (!tensor.is_nested() && tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) ||
         (tensor.has_storage() && tensor.storage().device_type() == at::kMeta);
}

// Equal for all views of one storage. A tensor that is not plainly strided has one of its own.
inline const void* memory_of(const at::Tensor& tensor) {
  return is_plainly_strided(tensor)
             ? static_cast<const void*>(tensor.storage().unsafeGetStorageImpl())
             : tensor.unsafeGetTensorImpl();
}

// Keeps memory_of(tensor) from standing for anything else, without keeping the values alive.
class WeakMemory {
 public:
  explicit WeakMemory(const at::Tensor& tensor) : memory_(memory_of(tensor)) {
    if (is_plainly_strided(tensor)) {
      storage_.emplace(tensor.storage().getWeakStorageImpl());
    } else {
      tensor_.emplace(tensor.getIntrusivePtr());
    }
  }

  bool expired() const { return storage_ ? storage_->expired() : tensor_->expired(); }
  bool is_of(const at::Tensor& tensor) const { return memory_of(tensor) == memory_; }

 private:
  const void* memory_;
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> storage_;
  std::optional<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> tensor_;
};

}  // namespace shoal::compat
