#include <shoal/shoal.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <iostream>

// An uncaught exception fails the check, as it should.
// NOLINTNEXTLINE(bugprone-exception-escape)
int main() {
  const torch::Tensor x = torch::randn({2000, 4});
  const torch::Tensor y = x.sum(1, true);
  torch::nn::Linear model(4, 1);
  torch::optim::SGD optimizer(model->parameters(), 0.2);
  const shoal::Plan plan(shoal::Poisson{2000, 200}, {.delta = 1e-5, .steps = 50, .epsilon = 3.0});
  shoal::Engine engine(model, optimizer, plan, {.clip_norm = 1.0});
  while (!engine.done()) {
    engine.step([&](const torch::Tensor& indices) {
      return (model(x.index_select(0, indices)) - y.index_select(0, indices)).square().sum(1);
    });
  }
  std::cout << engine.report();
  return (model(x) - y).square().mean().item<double>() < 0.1 ? 0 : 1;
}
