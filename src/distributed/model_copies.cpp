#include "src/distributed/model_copies.h"

#include "privacy/base/require.h"
#include "src/distributed/communicator.h"

namespace shoal::detail {
namespace {

NamedTensors parameters_and_buffers(const Model& model) {
  NamedTensors tensors = model.parameters;
  std::ranges::copy(model.buffers(), std::back_inserter(tensors));
  std::erase_if(tensors, [](const auto& entry) { return !entry.second.defined(); });
  return tensors;
}

}  // namespace

void stage_beside(const World& world, const Model& model) {
  for (const auto& [name, parameter] : model.parameters) {
    if (parameter.defined() && parameter.requires_grad()) {
      Communicator(world).stage_on(parameter.device());
    }
  }
}

Settings settings_of_model(const Model& model) {
  Settings settings;
  for (const auto& [name, tensor] : parameters_and_buffers(model)) {
    settings.emplace_back(
        name, text(tensor.requires_grad() ? "trainable " : "fixed ", tensor.scalar_type(),
                   " of shape ", tensor.sizes(), " on ", tensor.device().type()));
  }
  return settings;
}

void copy_weights_from_first(const World& world, const Model& model) {
  for (const auto& [name, tensor] : parameters_and_buffers(model)) {
    Communicator(world).broadcast(tensor);
  }
}

}  // namespace shoal::detail
