#include "src/distributed/pass_guard.h"

#include "shoal/privacy/errors.h"
#include "src/compat/memory.h"
#include "src/compat/tensors.h"

namespace shoal::detail {

PassGuard::PassGuard(const Sharding& sharding) : sharding_(sharding) {
  for (const ShardedParameter& parameter : sharding.parameters) {
    units_by_memory_.emplace(compat::memory_of(parameter.whole), parameter.unit);
    off_limits_.insert({compat::identity_of(parameter.handle), compat::memory_of(parameter.shard)});
  }
}

void PassGuard::refuse(const std::string& message) {
  throw PrivacyError(refusal_.emplace(message));
}

void PassGuard::before_reading(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return;
  }
  const void* const memory = compat::memory_of(tensor);
  // An example's gradient would then depend on its rank, and so on the other examples.
  if (off_limits_.contains(memory) || off_limits_.contains(compat::identity_of(tensor))) {
    refuse(
        "The loss function uses a sharded parameter outside the forward pass of the module that "
        "fully_shard was applied to, where this rank has only a part of it. Compute that term "
        "inside that module's forward. For a penalty on the weights, use the optimizer's "
        "weight_decay.");
  }
  const auto found = units_by_memory_.find(memory);
  if (found != units_by_memory_.end() && tensor.numel() > 0 && tensor.storage().nbytes() == 0) {
    sharding_.gather_now(found->second);
  }
}

void PassGuard::intercept(compat::OperatorCall& call) {
  if (call.op().is_collective) {
    refuse(
        "The loss function calls the collective " + call.op().name +
        ", but ranks call it different numbers of times, so that would hang. Take the collective "
        "out. If it is that of a second sharded model, such as a teacher, freeze that model, and "
        "give the engine both in one nn.ModuleDict.");
  }
  for (const c10::IValue& argument : call.arguments()) {
    if (argument.isTensor()) {
      before_reading(argument.toTensor());
    } else if (argument.isList()) {
      for (const c10::IValue& item : argument.toListRef()) {
        before_reading(item.isTensor() ? item.toTensor() : at::Tensor());
      }
    }
  }
  call.run_as_one();
}

}  // namespace shoal::detail
