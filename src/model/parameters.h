#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "shoal/model.h"
#include "src/model/sharding.h"

namespace shoal::model {

// A trainable parameter, and where its gradient lies in the sum, in row-major order.
struct Slot {
  std::string name;
  // As autograd's graph has it.
  at::Tensor parameter;
  // Null unless it is sharded.
  const detail::ShardedParameter* sharded = nullptr;
  // See Sum. Each unit of a sharded model has a window of its own.
  std::size_t window = 0;
  std::int64_t offset = 0;
  // Its offset if nothing were sharded, which decides its noise.
  std::int64_t position = 0;

  // As the model lists it.
  const at::Tensor& listed() const { return sharded == nullptr ? parameter : sharded->shard; }
  at::Tensor view_of(const at::Tensor& window_values) const {
    return window_values.narrow(0, offset, parameter.numel()).view(parameter.sizes());
  }
};
using Slots = std::vector<Slot>;

std::vector<at::Tensor> parameters_of(const Slots& slots);

// A model's parameters, and the places of the trainable ones in the sum.
class Parameters {
 public:
  // Throws std::invalid_argument if there is nothing to train, or something that cannot be.
  explicit Parameters(const Model& model);

  // Frozen ones too, and a tied one under each of its names.
  const NamedTensors& all() const { return all_; }
  // Those that were trainable at the last update(), each once.
  const Slots& slots() const { return slots_; }
  // Null for a model that every rank holds whole.
  const detail::Sharding* sharding() const { return sharding_.get(); }
  // The number of values in each window's slots. There is always a window 0.
  const std::vector<std::int64_t>& window_sizes() const { return window_sizes_; }
  // That of window 0, and that of all windows.
  std::int64_t flat_size() const { return window_sizes_[0]; }
  std::int64_t size() const;
  // The sum's device and type: float32, or float64 if any parameter is.
  at::TensorOptions sum_options() const;

  // Equal on two ranks if they train the same parameters.
  std::int64_t fingerprint() const;

  // Follows any freezing or unfreezing since the last call, and says whether there was any. Throws
  // PrivacyError if the loss function did it, since its choice may depend on the data.
  bool update();
  // Call it once a step's calls of the loss function are over.
  void note_what_the_calls_froze();
  // For window 0. Each `.grad` is a view of `noisy_mean`, unless its parameter has another type or
  // memory format.
  void assign_gradients(const at::Tensor& noisy_mean) const;

 private:
  std::vector<bool> trainable_now() const;
  void lay_out_slots();

  NamedTensors all_;
  std::shared_ptr<const detail::Sharding> sharding_;
  std::vector<bool> trainable_;
  std::vector<bool> after_calls_;
  Slots slots_;
  std::vector<std::int64_t> window_sizes_;
};

}  // namespace shoal::model
