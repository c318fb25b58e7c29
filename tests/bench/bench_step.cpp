// A private step on the demo's CNN against a plain one, on one rank and on two.

#include <torch/torch.h>

#include <catch2/generators/catch_generators_range.hpp>
#include <chrono>
#include <cstdio>

#include "examples/support/cnn.h"
#include "shoal/engine.h"
#include "src/distributed/communicator.h"
#include "tests/support/ranks.h"

namespace shoal::testing {
namespace {

constexpr std::int64_t kRecords = 8192;
constexpr int kWarmUpRounds = 5;
constexpr int kRounds = 60;
// LibTorch's default, and the demo's, in which the plain step is much faster too.
constexpr std::array kFormats{at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast};

using Step = std::function<void()>;

struct Trainer {
  explicit Trainer(at::MemoryFormat format) : model(examples::make_cnn(format)) {}

  at::Tensor losses(const at::Tensor& indices) {
    return examples::cross_entropies(model->forward(images.index_select(0, indices)),
                                     labels.index_select(0, indices));
  }

  at::Tensor images = torch::rand({kRecords, 1, 28, 28});
  at::Tensor labels = torch::randint(10, {kRecords});
  torch::nn::Sequential model;
  torch::optim::SGD optimizer{model->parameters(), torch::optim::SGDOptions(0.01).momentum(0.9)};
};

Step private_step(const Sampling& sampling, const World& world, at::MemoryFormat format) {
  const auto trainer = std::make_shared<Trainer>(format);
  const auto engine = std::make_shared<Engine>(
      trainer->model, trainer->optimizer,
      Plan(sampling, {.delta = 1e-5, .steps = kWarmUpRounds + kRounds, .noise_multiplier = 1}),
      EngineOptions{.clip_norm = 0.1, .physical_batch_size = 512, .process_group = world});
  return [=] { engine->step([&](const at::Tensor& indices) { return trainer->losses(indices); }); };
}

// On several ranks, one all-reduce of the flattened gradient, and no check of any kind.
Step plain_step(std::int64_t batch_size, const World& world, at::MemoryFormat format) {
  return [=, trainer = std::make_shared<Trainer>(format)] {
    trainer->optimizer.zero_grad();
    trainer->losses(torch::randint(kRecords, {batch_size / world.size()})).mean().backward();
    if (world.size() > 1) {
      std::vector<at::Tensor> gradients;
      for (const at::Tensor& parameter : trainer->model->parameters()) {
        gradients.push_back(parameter.grad());
      }
      const at::Tensor flat = torch::nn::utils::parameters_to_vector(gradients);
      detail::Communicator(world).sum(flat.div_(world.size()));
      torch::nn::utils::vector_to_parameters(flat, gradients);
    }
    trainer->optimizer.step();
  };
}

// The milliseconds of each step in each round. They take turns, so that drift hits all alike.
Json time_in_turns(const std::map<std::string, Step>& steps, const World& world) {
  Json times;
  for (int round = -kWarmUpRounds; round < kRounds; ++round) {
    for (const auto& [name, step] : steps) {
      world.barrier();
      const auto start = std::chrono::steady_clock::now();
      step();
      if (round >= 0) {
        times[name].push_back(1e3 * Seconds(std::chrono::steady_clock::now() - start).count());
      }
    }
  }
  return times;
}

void print_ratio(const Json& times, const std::string& above, const std::string& below) {
  const at::Tensor top = torch::tensor(times[above].get<std::vector<double>>());
  const at::Tensor bottom = torch::tensor(times[below].get<std::vector<double>>());
  const auto quartiles = values_of((top / bottom).quantile(torch::tensor({0.25, 0.5, 0.75})));
  std::printf("  %-18s %6.1f ms / %-18s %6.1f ms = %.2fx (quartiles %.2f to %.2f; totals %.2fx)\n",
              above.c_str(), top.median().item<double>(), below.c_str(),
              bottom.median().item<double>(), quartiles[1], quartiles[0], quartiles[2],
              (top.sum() / bottom.sum()).item<double>());
}

}  // namespace

TEST_CASE("one process") {
  const at::MemoryFormat format = GENERATE(from_range(kFormats));
  const Json times = run_ranks(1, [&](int) {
    at::set_num_threads(2);
    const World world = World::alone();
    return time_in_turns({{"plain", plain_step(512, world, format)},
                          {"private", private_step(FixedSize{kRecords, 512}, world, format)}},
                         world);
  })[0];
  std::printf("%s, batch 512, two threads:\n", c10::str(format).c_str());
  print_ratio(times, "private", "plain");
}

TEST_CASE("two ranks") {
  const at::MemoryFormat format = GENERATE(from_range(kFormats));
  const Json times = run_ranks(2, [&](int rank) {
    const World both = World::from_launcher();
    const FixedSize sampling{kRecords, 1024};
    const Step idle = [] {};
    return time_in_turns(
        {{"private, one rank", rank == 0 ? private_step(sampling, World::alone(), format) : idle},
         {"private, two ranks", private_step(sampling, both, format)},
         {"plain, two ranks", plain_step(1024, both, format)}},
        both);
  })[0];
  std::printf("%s, global batch 1024, one thread on each rank:\n", c10::str(format).c_str());
  print_ratio(times, "private, one rank", "private, two ranks");
  print_ratio(times, "private, two ranks", "plain, two ranks");
}

}  // namespace shoal::testing
