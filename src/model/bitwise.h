#pragma once

#include <ATen/core/Tensor.h>

#include <set>
#include <string>
#include <vector>

namespace shoal::model {

// A tensor's values as one row of bytes, whatever its type and layout.
at::Tensor raw_bytes(const at::Tensor& tensor);

// Compares pairs of tensors bit by bit, with one wait for the device in all.
class Comparisons {
 public:
  void add(const std::string& name, const at::Tensor& first, const at::Tensor& second);
  // The names of the pairs that differ.
  std::set<std::string> differing();

 private:
  std::set<std::string> differing_;
  std::vector<std::string> waiting_;
  std::vector<at::Tensor> flags_;
};

}  // namespace shoal::model
