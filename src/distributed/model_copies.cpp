#include "src/distributed/model_copies.h"

#include "privacy/base/require.h"
#include "src/distributed/communicator.h"

namespace shoal::detail {
namespace {

constexpr std::int64_t kStepsBetweenFullChecksums = 200;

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
    const ShardedParameter* sharded = find_sharded(model.sharding.get(), tensor);
    const at::Tensor& whole = sharded == nullptr ? tensor : sharded->whole;
    const std::string place =
        sharded == nullptr ? ""
                           : text(", sharded along dimension ", sharded->dim, " over ",
                                  model.sharding->group->size(), " ranks in unit ", sharded->unit);
    settings.emplace_back(
        name, text(tensor.requires_grad() ? "trainable " : "fixed ", whole.scalar_type(),
                   " of shape ", whole.sizes(), " on ", whole.device().type(), place));
  }
  return settings;
}

void copy_weights_from_first(const World& world, const Model& model) {
  for (const auto& [name, tensor] : parameters_and_buffers(model)) {
    const bool is_sharded = find_sharded(model.sharding.get(), tensor) != nullptr;
    Communicator(is_sharded ? Communicator(world).alike(*model.sharding->replicas) : world)
        .broadcast(tensor);
  }
}

NamedTensors weights_of(const model::Parameters& parameters, Weights kind) {
  NamedTensors weights = parameters.all();
  std::erase_if(weights, [&](const auto& named) {
    const bool is_sharded = find_sharded(parameters.sharding(), named.second) != nullptr;
    return is_sharded != (kind == Weights::sharded);
  });
  return weights;
}

std::int64_t checksum_of_weights(const model::Parameters& parameters, Weights kind,
                                 std::int64_t step) {
  if (step % kStepsBetweenFullChecksums == 0) {
    return full_checksum(weights_of(parameters, kind));
  }
  std::vector<at::Tensor> trainable;
  for (const model::Slot& slot : parameters.slots()) {
    if ((slot.sharded != nullptr) == (kind == Weights::sharded)) {
      trainable.push_back(slot.listed());
    }
  }
  return trainable.empty() ? 0 : quick_checksum(trainable);
}

}  // namespace shoal::detail
