#pragma once

#include <torch/torch.h>

namespace examples {

// The tanh CNN of Papernot et al. (2021) and Tramèr and Boneh (2021): 26,010 parameters.
// On a CPU, its pooling is several times faster with the channels last.
inline torch::nn::Sequential make_cnn(at::MemoryFormat format = at::MemoryFormat::ChannelsLast) {
  namespace nn = torch::nn;
  const auto pooling = nn::MaxPool2dOptions(2).stride(1);
  nn::Sequential model(nn::Conv2d(nn::Conv2dOptions(1, 16, 8).stride(2).padding(2)), nn::Tanh(),
                       nn::MaxPool2d(pooling), nn::Conv2d(nn::Conv2dOptions(16, 32, 4).stride(2)),
                       nn::Tanh(), nn::MaxPool2d(pooling), nn::Flatten(), nn::Linear(512, 32),
                       nn::Tanh(), nn::Linear(32, 10));
  for (const at::Tensor& parameter : model->parameters()) {
    if (parameter.dim() == 4) {
      parameter.set_data(parameter.data().clone(format));
    }
  }
  return model;
}

// One loss for each example.
inline at::Tensor cross_entropies(const at::Tensor& logits, const at::Tensor& labels) {
  namespace functional = torch::nn::functional;
  return functional::cross_entropy(logits, labels,
                                   functional::CrossEntropyFuncOptions().reduction(torch::kNone));
}

}  // namespace examples
