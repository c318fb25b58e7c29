#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <functional>

namespace shoal::model {

// The part of a step's sum that is sharded. A rank sees it through one window at a time.
class Windows {
 public:
  virtual ~Windows() = default;
  // Flat, and not to be kept. It starts at zero, and closes any other window.
  virtual at::Tensor open(std::size_t window) = 0;
  // Sends what was added to the ranks that own it.
  virtual void close() = 0;
};

// Where clipped gradients are added.
struct Sum {
  at::TensorOptions type;
  // Window 0: the parameters that every rank holds whole, and then any other coordinates. The first
  // call may allocate it, so that should wait until the backward pass has freed the activations.
  std::function<at::Tensor()> flat;
  Windows* windows = nullptr;

  at::Device device() const { return type.device(); }
  at::ScalarType scalar_type() const { return type.dtype().toScalarType(); }
  at::Tensor window(std::size_t number) const {
    return number == 0 ? flat() : windows->open(number);
  }
  void close_window() const {
    if (windows != nullptr) {
      windows->close();
    }
  }
};

}  // namespace shoal::model
