#pragma once

#include <ATen/core/Tensor.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace torch {
template <typename Key, typename Value>
class OrderedDict;
namespace nn {
class Module;
}
}  // namespace torch

namespace shoal {

namespace detail {
struct Sharding;
struct ShardFiles;
}  // namespace detail

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

/// Maps a one-dimensional int64 tensor of dataset indices to one loss for each of them.
using LossFunction = std::function<at::Tensor(const at::Tensor& indices)>;

/// What shoal needs to know of a model. It converts from a LibTorch module or from named
/// parameters; the model itself is never wrapped or changed.
struct Model {
  /// Every parameter, frozen ones included. A tied parameter may appear under several names.
  NamedTensors parameters;
  /// The buffers as they are now: a module may replace one between calls.
  std::function<NamedTensors()> buffers = [] { return NamedTensors{}; };
  /// The names of the layers that now normalise over the batch, for error messages.
  std::function<std::vector<std::string>()> batch_coupled_layers = [] {
    return std::vector<std::string>{};
  };
  /// Saves the state that a call of the loss function may change and that LibTorch does not hold,
  /// such as Python's random generators. The result restores it, and may be called many times.
  std::function<std::function<void()>()> save_host_state = [] { return [] {}; };
  /// Any other tensors that would be saved with the model, as they are now. No data may reach them.
  std::function<NamedTensors()> other_state = [] { return NamedTensors{}; };
  /// Whether a buffer is never saved, so that the model may rebuild it, as a table of positions.
  std::function<bool(const std::string& name)> is_cache = [](const std::string&) { return false; };
  /// The line of your code that is running, for error messages. Empty if that is not known.
  std::function<std::string()> current_line = [] { return std::string(); };
  /// Seeds the generators that `save_host_state` saves, from 512 secret bits.
  std::function<void(const std::vector<std::uint32_t>& seed)> seed_host_state =
      [](const std::vector<std::uint32_t>&) {};
  /// The names of the trainable parameters that the model has now, and that are not in
  /// `parameters`.
  std::function<std::vector<std::string>()> new_parameters = [] {
    return std::vector<std::string>{};
  };
  /// Whether the code that is running is that of a scaler of losses, such as Python's GradScaler.
  std::function<bool()> is_in_gradient_scaler = [] { return false; };
  /// Only the Python package sets these, since FSDP2 and its checkpoints exist only in Python.
  std::shared_ptr<const detail::Sharding> sharding;
  std::shared_ptr<const detail::ShardFiles> shard_files;

  // The conversions are implicit, so that a model is passed as it is.
  Model(NamedTensors named_parameters);
  Model(const torch::OrderedDict<std::string, at::Tensor>& named_parameters);
  /// `module` must outlive this object.
  Model(torch::nn::Module& module);
  template <std::derived_from<torch::nn::Module> Module>
  Model(const std::shared_ptr<Module>& module) : Model(*module) {
    owner_ = module;
  }
  /// From a module holder, such as torch::nn::Sequential.
  template <typename Holder, typename = typename Holder::ContainedType>
  Model(const Holder& holder) : Model(holder.ptr()) {}

 private:
  std::shared_ptr<void> owner_;
};

}  // namespace shoal
