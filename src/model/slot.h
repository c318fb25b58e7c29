#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

namespace shoal::clipping {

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

inline std::vector<at::Tensor> parameters_of(const Slots& slots) {
  std::vector<at::Tensor> parameters;
  parameters.reserve(slots.size());
  for (const Slot& slot : slots) {
    parameters.push_back(slot.parameter);
  }
  return parameters;
}

}  // namespace shoal::clipping
