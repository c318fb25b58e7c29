#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace torch::autograd {
struct FunctionPreHook;
}

namespace shoal::compat {

enum class Order { first, last };

// Calls `observer` whenever a backward pass has the gradient of `tensor`, which is no leaf. Unlike
// a hook, it can neither see nor change that gradient, so it is no obstacle to clipping. `order` is
// its place among those that the tensor has so far.
void observe_backward(const at::Tensor& tensor, Order order, std::function<void()> observer);

bool is_observer(const torch::autograd::FunctionPreHook& hook);

}  // namespace shoal::compat
