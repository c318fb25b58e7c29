#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "shoal/model.h"

namespace shoal::model {

// A trainable parameter, and where its gradient lies in the flat sum, in row-major order.
struct Slot {
  std::string name;
  at::Tensor parameter;
  std::int64_t offset = 0;

  at::Tensor view_of(const at::Tensor& sum) const {
    return sum.narrow(0, offset, parameter.numel()).view(parameter.sizes());
  }
};
using Slots = std::vector<Slot>;

std::vector<at::Tensor> parameters_of(const Slots& slots);

// A model's parameters, and the places of the trainable ones in the flat sum.
class Parameters {
 public:
  // Throws std::invalid_argument if there is nothing to train, or something that cannot be.
  explicit Parameters(NamedTensors named);

  // Frozen ones too, and a tied one under each of its names.
  const NamedTensors& all() const { return all_; }
  // Those that were trainable at the last update(), each once.
  const Slots& slots() const { return slots_; }
  // The number of values in all slots.
  std::int64_t size() const;
  // The flat sum's device and type: float32, or float64 if any parameter is.
  at::TensorOptions sum_options() const;

  // Equal on two ranks if they train the same parameters.
  std::int64_t fingerprint() const;

  // Follows any freezing or unfreezing since the last call, and says whether there was any. Throws
  // PrivacyError if the loss function did it, since its choice may depend on the data.
  bool update();
  // Call it once a step's calls of the loss function are over.
  void note_what_the_calls_froze();
  // Each `.grad` is a view of `noisy_mean`, unless its parameter has another type or memory format.
  void assign_gradients(const at::Tensor& noisy_mean) const;

 private:
  std::vector<bool> trainable_now() const;

  NamedTensors all_;
  std::vector<bool> trainable_;
  std::vector<bool> after_calls_;
  Slots slots_;
};

}  // namespace shoal::model
