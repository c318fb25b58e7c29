#include "shoal/model.h"

#include <torch/nn/module.h>
#include <torch/nn/modules/batchnorm.h>

#include <unordered_set>

#include "src/compat/tensors.h"

namespace shoal {
namespace {

template <typename BatchNorm>
bool uses_batch_statistics(const torch::nn::Module& module) {
  const auto* layer = module.as<BatchNorm>();
  return layer != nullptr && (layer->is_training() || !layer->options.track_running_stats());
}

std::vector<std::string> batch_coupled_layers_of(const torch::nn::Module& root) {
  std::vector<std::string> names;
  for (const auto& layer : root.named_modules("", /*include_self=*/false)) {
    if (uses_batch_statistics<torch::nn::BatchNorm1d>(**layer) ||
        uses_batch_statistics<torch::nn::BatchNorm2d>(**layer) ||
        uses_batch_statistics<torch::nn::BatchNorm3d>(**layer)) {
      names.push_back(layer.key());
    }
  }
  return names;
}

std::vector<std::string> trainable_besides(const NamedTensors& known,
                                           const torch::nn::Module& module) {
  std::unordered_set<const void*> identities;
  for (const auto& [name, parameter] : known) {
    identities.insert(compat::identity_of(parameter));
  }
  std::vector<std::string> names;
  for (const auto& parameter : module.named_parameters()) {
    if (parameter->requires_grad() && !identities.contains(compat::identity_of(*parameter))) {
      names.push_back(parameter.key());
    }
  }
  return names;
}

}  // namespace

Model::Model(NamedTensors named_parameters) : parameters(std::move(named_parameters)) {}

Model::Model(const torch::OrderedDict<std::string, at::Tensor>& named_parameters)
    : Model(named_parameters.pairs()) {}

Model::Model(torch::nn::Module& module) : Model(module.named_parameters()) {
  buffers = [&module] { return module.named_buffers().pairs(); };
  batch_coupled_layers = [&module] { return batch_coupled_layers_of(module); };
  new_parameters = [&module, known = parameters] { return trainable_besides(known, module); };
}

}  // namespace shoal
