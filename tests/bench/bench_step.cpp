// A private step on the demo's CNN against a plain one, on one rank and on two, and what correlated
// noise adds to it.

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
// Enough for a filter to reach back in full.
constexpr int kWarmUpRounds = 16;
constexpr int kRounds = 60;
// LibTorch's default, and the demo's, in which the plain step is much faster too.
constexpr std::array kFormats{at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast};

using Step = std::function<void()>;

struct Trainer {
  explicit Trainer(torch::nn::Sequential network) : model(std::move(network)) {}

  at::Tensor losses(const at::Tensor& indices) {
    return examples::cross_entropies(model->forward(images.index_select(0, indices)),
                                     labels.index_select(0, indices));
  }

  at::Tensor images = torch::rand({kRecords, 1, 28, 28});
  at::Tensor labels = torch::randint(10, {kRecords});
  torch::nn::Sequential model;
  torch::optim::SGD optimizer{model->parameters(), torch::optim::SGDOptions(0.01).momentum(0.9)};
};

torch::nn::Sequential wide_mlp() {
  namespace nn = torch::nn;
  return nn::Sequential(nn::Flatten(), nn::Linear(784, 1024), nn::ReLU(), nn::Linear(1024, 1024),
                        nn::ReLU(), nn::Linear(1024, 10));
}

struct Setting {
  std::int64_t batch_size = 0;
  std::int64_t physical_batch_size = 0;
  at::MemoryFormat format{};
};

Step private_step(const Setting& setting, const World& world, const Noise& noise = {},
                  const std::optional<torch::nn::Sequential>& model = {}) {
  const auto trainer =
      std::make_shared<Trainer>(model.value_or(examples::make_cnn(setting.format)));
  const Plan plan(Shuffle{kRecords, setting.batch_size},
                  {.delta = 1e-5, .steps = 1000, .noise_multiplier = 1, .noise = noise});
  const auto engine =
      std::make_shared<Engine>(trainer->model, trainer->optimizer, plan,
                               EngineOptions{.clip_norm = 0.1,
                                             .physical_batch_size = setting.physical_batch_size,
                                             .process_group = world});
  return [=] { engine->step([&](const at::Tensor& indices) { return trainer->losses(indices); }); };
}

// On several ranks, one all-reduce of the flattened gradient, and no check of any kind.
Step plain_step(const Setting& setting, const World& world) {
  return [=, trainer = std::make_shared<Trainer>(examples::make_cnn(setting.format))] {
    trainer->optimizer.zero_grad();
    const at::Tensor share = torch::randint(kRecords, {setting.batch_size / world.size()});
    for (const at::Tensor& indices : share.split(setting.physical_batch_size)) {
      (trainer->losses(indices).sum() / setting.batch_size).backward();
    }
    if (world.size() > 1) {
      std::vector<at::Tensor> gradients;
      for (const at::Tensor& parameter : trainer->model->parameters()) {
        gradients.push_back(parameter.grad());
      }
      const at::Tensor flat = at::flatten_dense_tensors(gradients);
      detail::Communicator(world).sum(flat);
      at::_foreach_copy_(gradients, at::unflatten_dense_tensors(flat, gradients));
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
    const Setting setting{512, 512, format};
    return time_in_turns(
        {{"plain", plain_step(setting, world)}, {"private", private_step(setting, world)}}, world);
  })[0];
  std::printf("%s, batch 512, two threads:\n", c10::str(format).c_str());
  print_ratio(times, "private", "plain");
}

TEST_CASE("correlated noise") {
  const auto [is_wide, batch_size] =
      GENERATE(table<bool, std::int64_t>({{false, 1024}, {true, 256}, {true, 4096}}));
  const Json times = run_ranks(1, [&, is_wide = is_wide, batch_size = batch_size](int) {
    at::set_num_threads(2);
    const auto with_bands = [&](std::int64_t bands) {
      return private_step({batch_size, 256, at::MemoryFormat::ChannelsLast}, World::alone(),
                          Correlated{.bands = bands, .strength = 0.6},
                          is_wide ? std::optional(wide_mlp()) : std::nullopt);
    };
    return time_in_turns(
        {{"independent", with_bands(1)}, {"2 bands", with_bands(2)}, {"16 bands", with_bands(16)}},
        World::alone());
  })[0];
  std::printf("%s, batch %d, two threads:\n", is_wide ? "MLP 784-1024-1024-10" : "The demo's CNN",
              static_cast<int>(batch_size));
  print_ratio(times, "2 bands", "independent");
  print_ratio(times, "16 bands", "independent");
}

TEST_CASE("two ranks") {
  const at::MemoryFormat format = GENERATE(from_range(kFormats));
  const Json times = run_ranks(2, [&](int rank) {
    const World both = World::from_launcher();
    const Setting whole{1024, 256, format};
    const Step idle = [] {};
    // Two processes that take half a batch each and only wait for each other: the machine's own
    // limit.
    const Step apart = [both, half = private_step({512, 256, format}, World::alone())] {
      half();
      both.barrier();
    };
    return time_in_turns(
        {{"private, one rank", rank == 0 ? private_step(whole, World::alone()) : idle},
         {"private, two ranks", private_step(whole, both)},
         {"two halves apart", apart},
         {"plain, two ranks", plain_step(whole, both)}},
        both);
  })[0];
  std::printf("%s, global batch 1024, one thread on each rank:\n", c10::str(format).c_str());
  print_ratio(times, "private, one rank", "private, two ranks");
  print_ratio(times, "private, one rank", "two halves apart");
  print_ratio(times, "private, two ranks", "plain, two ranks");
}

}  // namespace shoal::testing
