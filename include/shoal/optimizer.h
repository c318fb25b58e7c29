#pragma once

#include <ATen/core/Tensor.h>

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "shoal/model.h"

namespace torch::optim {
class Optimizer;
}

namespace shoal {

/// Something that a checkpoint keeps: dense tensors under distinct names, and any JSON value.
struct SavedState {
  NamedTensors tensors;
  std::string json = "null";
};

/// What shoal needs to know of an optimizer. It converts from any LibTorch optimizer; fill in the
/// members for one of another kind.
struct Optimizer {
  /// The tensors that `step` updates, as they are now.
  std::function<std::vector<at::Tensor>()> parameters = [] { return std::vector<at::Tensor>{}; };
  /// Updates them from their `.grad`.
  std::function<void()> step = [] {};
  /// For checkpoints. Those of a LibTorch optimizer keep each group's learning rate, and the state
  /// of SGD, Adam, AdamW, RMSprop and Adagrad; replace them for a state of another type.
  std::function<SavedState()> save_state = [] { return SavedState{}; };
  /// Gets the tensors on the CPU.
  std::function<void(const SavedState&)> load_state = [](const SavedState&) {};
  /// Whether it evaluates the loss itself, as L-BFGS does. An engine refuses such an optimizer.
  bool reevaluates_loss = false;

  /// None: a step leaves the noisy gradient in `.grad`, for a host framework to apply.
  Optimizer(std::nullptr_t = nullptr) {}
  // The conversions are implicit, so that an optimizer is passed as it is.
  /// `optimizer` must outlive this object.
  Optimizer(torch::optim::Optimizer& optimizer);
  template <std::derived_from<torch::optim::Optimizer> Derived>
  Optimizer(const std::shared_ptr<Derived>& optimizer) : Optimizer(*optimizer) {
    owner_ = optimizer;
  }

 private:
  std::shared_ptr<void> owner_;
};

}  // namespace shoal
