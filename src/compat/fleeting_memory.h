#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace shoal::compat {

// While it lives, the memory of these tensors is known to be fleeting: its owner frees it in place,
// whoever still refers to it, as FSDP does with gathered parameters.
class FleetingMemory {
 public:
  explicit FleetingMemory(std::vector<at::Tensor> tensors);
  FleetingMemory(const FleetingMemory&) = delete;
  FleetingMemory& operator=(const FleetingMemory&) = delete;
  ~FleetingMemory();

 private:
  std::vector<at::Tensor> tensors_;
};

bool is_fleeting(const at::Tensor& tensor);

}  // namespace shoal::compat
