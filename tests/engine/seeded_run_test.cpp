#include <torch/torch.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>

#include "shoal/engine.h"

// Hidden: tests/python/test_agreement.py runs it, and repeats the run in Python.
TEST_CASE("a seeded run is saved for Python to compare", "[.][seeded_run]") {
  const char* const output = std::getenv("SHOAL_TEST_OUTPUT");
  REQUIRE(output != nullptr);

  torch::manual_seed(3);
  const torch::Tensor x = torch::randn({64, 6});
  const torch::Tensor y = torch::randint(3, {64}, torch::kLong);
  torch::nn::Sequential model(torch::nn::Linear(6, 8), torch::nn::Tanh(), torch::nn::Linear(8, 3));
  for (const torch::Tensor& parameter : model->parameters()) {
    parameter.detach().copy_(torch::linspace(-1, 1, parameter.numel()).view_as(parameter));
  }
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.5).momentum(0.5));
  const shoal::Plan plan(shoal::Poisson{64, 16}, {.delta = 1e-5, .steps = 10, .epsilon = 3.0});
  shoal::Engine engine(
      model, optimizer, plan,
      {.clip_norm = 1.0, .physical_batch_size = 5, .key = shoal::Key::insecure_from_seed(11)});
  while (!engine.done()) {
    engine.step([&](const torch::Tensor& indices) {
      return torch::cross_entropy_loss(model->forward(x.index_select(0, indices)),
                                       y.index_select(0, indices), {}, at::Reduction::None);
    });
  }
  REQUIRE(engine.steps_taken() == 10);
  engine.save(output);
}
