#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <string>

namespace examples {

// One part of Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando Research).
class Dataset {
 public:
  // `part` is "train" or "t10k"; its IDX files may be gzipped. Throws shoal::FileError, naming the
  // file, if one is missing, cut or corrupt.
  Dataset(const std::filesystem::path& directory, const std::string& part,
          at::Device device = at::kCPU);

  std::int64_t size() const { return labels_.size(0); }
  // Of shape [n, 1, 28, 28], from 0 to 1.
  at::Tensor images(const at::Tensor& indices) const;
  at::Tensor labels(const at::Tensor& indices) const;

 private:
  at::Tensor pixels_;
  at::Tensor labels_;
};

}  // namespace examples
