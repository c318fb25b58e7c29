#pragma once

#include <shoal/shoal.h>
#include <torch/torch.h>

#include <iostream>

#include "../runs/runs.h"

// The C++ of the release's docs. Each function takes what its page leaves to the reader.
namespace release_1::programs {

// docs/training.md
inline shoal::Report training(torch::nn::Sequential& model, const torch::Tensor& x,
                              const torch::Tensor& y) {
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(4).momentum(0.9));
  const shoal::Plan plan(shoal::Poisson{.dataset_size = 60'000, .batch_size = 2048},
                         {.delta = 1e-5, .epochs = 40, .epsilon = 3.0});
  shoal::Engine engine(model, optimizer, plan, {.clip_norm = 0.1, .physical_batch_size = 256});
  while (!engine.done()) {
    engine.step([&](const torch::Tensor& indices) {
      return torch::nll_loss(model->forward(x.index({indices})).log_softmax(1), y.index({indices}),
                             {}, at::Reduction::None);
    });
  }
  std::cout << engine.report();
  return engine.report();
}

// docs/training.md
inline torch::Tensor private_mean(std::int64_t n, const torch::Tensor& features) {
  const shoal::Plan once(shoal::Poisson{n, n}, {.delta = 1e-5, .steps = 1, .epsilon = 0.5});
  shoal::Mechanism mechanism(once,
                             {.size = features.size(1), .clip_norm = 1, .ledger = "run.ledger"});
  const torch::Tensor mean =
      mechanism.step([&](const torch::Tensor& indices) { return features.index({indices}); });
  return mean.clone();
}

// docs/checkpoints.md
inline Json save_and_load(shoal::Engine& engine, const torch::Tensor& average) {
  engine.save("run.safetensors", {.extra = {{{"average", average}}, R"({"best": 0.8})"}});
  const shoal::SavedState extra = engine.load("run.safetensors");
  return described(extra);
}

// docs/distributed.md
inline std::vector<torch::Tensor> own_loop(std::int64_t step) {
  const shoal::BatchMemoryManager manager(shoal::Shuffle{5120, 512}, {.physical_batch_size = 100});
  const torch::Tensor indices = torch::cat(manager.physical_batches(step));
  return manager.split(step, indices);
}

// docs/gpu.md
inline torch::Device place(torch::nn::Sequential& model) {
  const auto world = shoal::World::from_launcher();
  model->to(world.device());  // cuda:LOCAL_RANK, or the CPU where there is no GPU
  return world.device();
}

// docs/accounting.md
inline double planned_epsilon(const shoal::Sampling& sampling) {
  shoal::Plan plan(sampling, {.delta = 1e-5, .epochs = 10, .epsilon = 3.0});
  return plan.epsilon();
}

// docs/sharding.md
inline shoal::Shard second_of_three() {
  return shoal::Shard(10, 1, 3, {.strategy = shoal::ShardStrategy::contiguous});
}

}  // namespace release_1::programs
