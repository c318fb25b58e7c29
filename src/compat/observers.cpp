#include "src/compat/observers.h"

#include <torch/csrc/autograd/function.h>

#include "src/compat/autograd.h"

namespace shoal::compat {
namespace {

class Observer final : public torch::autograd::FunctionPreHook {
 public:
  explicit Observer(std::function<void()> call) : call_(std::move(call)) {}

  Tensors operator()(const Tensors& gradients) override {
    call_();
    return gradients;
  }

 private:
  std::function<void()> call_;
};

}  // namespace

void observe_backward(const at::Tensor& tensor, Order order, std::function<void()> observer) {
  auto& hooks = tensor.grad_fn()->tensor_pre_hooks();
  hooks.insert(order == Order::first ? hooks.begin() : hooks.end(),
               std::make_unique<Observer>(std::move(observer)));
}

bool is_observer(const torch::autograd::FunctionPreHook& hook) {
  return dynamic_cast<const Observer*>(&hook) != nullptr;
}

}  // namespace shoal::compat
