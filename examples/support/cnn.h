#pragma once

#include <torch/torch.h>

namespace examples {

// The tanh CNN of Papernot et al. (2021) and Tramèr and Boneh (2021): 26,010 parameters.
inline torch::nn::Sequential make_cnn() {
  namespace nn = torch::nn;
  const auto pooling = nn::MaxPool2dOptions(2).stride(1);
  return nn::Sequential(nn::Conv2d(nn::Conv2dOptions(1, 16, 8).stride(2).padding(2)), nn::Tanh(),
                        nn::MaxPool2d(pooling), nn::Conv2d(nn::Conv2dOptions(16, 32, 4).stride(2)),
                        nn::Tanh(), nn::MaxPool2d(pooling), nn::Flatten(), nn::Linear(512, 32),
                        nn::Tanh(), nn::Linear(32, 10));
}

// One loss for each example.
inline at::Tensor cross_entropies(const at::Tensor& logits, const at::Tensor& labels) {
  namespace functional = torch::nn::functional;
  return functional::cross_entropy(logits, labels,
                                   functional::CrossEntropyFuncOptions().reduction(torch::kNone));
}

}  // namespace examples
