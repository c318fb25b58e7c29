#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <string>

#include "shoal/model.h"
#include "shoal/world.h"
#include "src/checkpoint/file.h"

namespace shoal::checkpoint {

// "F32 [3, 2]", in the file's own spelling, which does not change with LibTorch.
std::string type_and_shape(const at::Tensor& tensor);
std::string type_and_shape(const StoredTensor& tensor);

// Throws std::invalid_argument, before it writes anything, for a tensor that cannot be stored.
void write_tensors(const std::filesystem::path& path, const Metadata& metadata,
                   const NamedTensors& tensors);

// A checkpoint in memory.
class Loaded {
 public:
  // Collective: rank 0 reads the file and sends it to the others.
  Loaded(const std::filesystem::path& path, const World& world);

  const Header& header() const { return header_; }
  // A copy, on the CPU.
  at::Tensor tensor(const StoredTensor& stored) const;
  // Those whose names start with `prefix`, without it, sorted by name.
  NamedTensors tensors_under(std::string_view prefix) const;

 private:
  Header header_;
  at::Tensor data_;
};

}  // namespace shoal::checkpoint
