#pragma once

#include <torch/torch.h>

#include "shoal/engine.h"
#include "tests/support/ranks.h"
#include "tests/support/warnings.h"

namespace shoal::testing {

// Least squares, whose per-example gradients have a closed form. The data is the same on all ranks.
struct Regression {
  explicit Regression(std::int64_t records, std::int64_t features = 4) : model(features, 2) {
    torch::manual_seed(0);
    model->reset_parameters();
    x = torch::randn({records, features});
    y = torch::randn({records, 2});
  }

  at::Tensor losses(const at::Tensor& indices) {
    return (model(x.index({indices})) - y.index({indices})).square().sum(1) / 2;
  }
  LossFunction loss_fn() {
    return [this](const at::Tensor& indices) { return losses(indices); };
  }
  // One row for each example, in double and without autograd.
  at::Tensor gradients(const at::Tensor& indices) const {
    const torch::NoGradGuard no_grad;
    const at::Tensor inputs = x.index({indices}).to(torch::kDouble);
    const at::Tensor residuals =
        inputs.mm(model->weight.t().to(torch::kDouble)) + model->bias - y.index({indices});
    return torch::cat({(residuals.unsqueeze(2) * inputs.unsqueeze(1)).flatten(1), residuals}, 1);
  }
  at::Tensor clipped_sum(const at::Tensor& indices, double clip_norm) const {
    return gradients(indices).renorm(2, 0, clip_norm).sum(0);
  }
  at::Tensor weights() const { return torch::cat({model->weight.flatten(), model->bias}).detach(); }

  // The tests use seeds and no noise on purpose.
  CapturedWarnings warnings;
  torch::nn::Linear model;
  // At a rate of 1, a step changes the weights by the noisy gradient itself.
  torch::optim::SGD optimizer{model->parameters(), 1.0};
  at::Tensor x;
  at::Tensor y;
};

inline Plan plan_with_noise(const Sampling& sampling, std::int64_t steps, double noise_multiplier) {
  return {sampling, {.delta = 1e-6, .steps = steps, .noise_multiplier = noise_multiplier}};
}

inline Key seeded_key(std::uint64_t seed = 7) {
  return Key::insecure_from_seed(seed);
}

inline double largest_gap(const at::Tensor& left, const at::Tensor& right) {
  return (left - right).abs().max().item<double>();
}

inline double largest_gap(const Json& left, const Json& right) {
  return largest_gap(torch::tensor(left.get<std::vector<double>>(), torch::kDouble),
                     torch::tensor(right.get<std::vector<double>>(), torch::kDouble));
}

}  // namespace shoal::testing
