#pragma once

#include <ATen/core/Tensor.h>

#include <set>
#include <string>
#include <vector>

#include "src/compat/device.h"

namespace shoal::model {

// A tensor's values as one row of bytes, whatever its type and layout.
at::Tensor raw_bytes(const at::Tensor& tensor);

// Compares pairs of tensors bit by bit, with one wait for the device in all.
class Comparisons {
 public:
  void add(const std::string& name, const at::Tensor& first, const at::Tensor& second);
  // The names of the pairs that differ.
  std::set<std::string> differing();
  // The same, in one wait with all else that `transfer` carries.
  std::set<std::string> differing(compat::HostTransfer& transfer);

 private:
  std::set<std::string> differing_;
  std::vector<std::string> waiting_;
  std::vector<at::Tensor> flags_;
};

}  // namespace shoal::model
