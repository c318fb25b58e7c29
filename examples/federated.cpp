// Trains on Fashion-MNIST, split unevenly by label over simulated clients, with DP-FedAvg and with
// DP-SCAFFOLD. On one rank or many; see --help.

#include <torch/torch.h>

#include <iomanip>
#include <iostream>

#include "examples/support/dataset.h"
#include "examples/support/example_main.h"
#include "shoal/shoal.h"

namespace examples {
namespace {

constexpr std::int64_t kLabels = 10;

struct FederatedFlags {
  std::int64_t clients = 2000;
  std::int64_t clients_per_round = 200;
  std::int64_t rounds = 40;
  double epsilon = 4;
  double delta = 1e-5;
  double clip_norm = 0.3;
  double learning_rate = 0.02;
  double server_learning_rate = 4;
  std::int64_t local_steps = 3;
  std::optional<std::uint64_t> insecure_seed;
  std::string data = FASHION_MNIST_DIRECTORY;
  std::optional<std::filesystem::path> ledger;
};

// Sorts the records by label and cuts them at random into two runs for each client, so that most
// clients hold two labels, in unequal amounts. It stands in for data that clients bring with them.
std::vector<at::Tensor> split_by_label(const at::Tensor& labels, std::int64_t clients) {
  torch::manual_seed(0);
  const at::Tensor ends = (torch::rand({2 * clients}, torch::kDouble) + 0.2).cumsum(0);
  const at::Tensor cuts = (ends / ends[-1] * labels.numel()).slice(0, 0, -1).to(torch::kLong);
  const std::vector<at::Tensor> runs = labels.cpu().argsort(true, 0, false).tensor_split(cuts);
  const at::Tensor order = torch::randperm(2 * clients);
  std::vector<at::Tensor> records;
  records.reserve(clients);
  for (std::int64_t client = 0; client < clients; ++client) {
    records.push_back(torch::cat({runs[order[2 * client].item<std::int64_t>()],
                                  runs[order[2 * client + 1].item<std::int64_t>()]}));
  }
  return records;
}

// Deals the clients to the ranks by their commonest label, and prints the result.
shoal::Shard place_clients(const std::vector<at::Tensor>& records, const Dataset& data,
                           bool prints) {
  std::vector<std::int64_t> commonest;
  shoal::Moments sizes;
  shoal::Moments labels_held;
  for (const at::Tensor& own : records) {
    const at::Tensor counts = data.labels(own).bincount({}, kLabels);
    commonest.push_back(counts.argmax().item<std::int64_t>());
    sizes.add(counts.sum().view(1));
    labels_held.add(counts.count_nonzero().view(1));
  }
  shoal::Shard shard(std::ssize(records),
                     {.strategy = shoal::ShardStrategy::stratified, .labels = commonest});
  if (prints) {
    std::cout << std::fixed << std::setprecision(1) << records.size() << " clients hold "
              << sizes.mean().item<double>() << " images each (deviation "
              << sizes.stddev().item<double>() << "), of " << labels_held.mean().item<double>()
              << " labels. Clients on each rank, by their commonest label:\n"
              << shard.statistics().to_string() << '\n'
              << std::flush;
  }
  return shard;
}

// A linear model on half-size images: few weights, since each one gets noise.
at::Tensor logits_of(torch::nn::Linear& model, const at::Tensor& images) {
  return model(torch::avg_pool2d(images, 2).flatten(1) * 2 - 0.5);
}

int train_both(const FederatedFlags& flags) {
  const shoal::World world = shoal::World::from_launcher();
  const Dataset training(flags.data, "train", world.device());
  const Dataset test(flags.data, "t10k", world.device());
  const shoal::Plan plan(
      shoal::Poisson{flags.clients, flags.clients_per_round},
      {.delta = flags.delta, .steps = flags.rounds, .epsilon = flags.epsilon, .unit = "client"});
  const auto records =
      split_by_label(training.labels(torch::arange(training.size())), flags.clients);
  const shoal::Shard shard = place_clients(records, training, world.rank() == 0);

  shoal::Report report;
  std::uint64_t run = 0;
  for (const auto algorithm :
       {shoal::FederatedAlgorithm::fedavg, shoal::FederatedAlgorithm::scaffold}) {
    torch::nn::Linear model(14 * 14, kLabels);
    model->to(world.device());
    shoal::FederatedEngine engine(
        model, plan,
        {.algorithm = algorithm,
         .clip_norm = flags.clip_norm,
         .local_learning_rate = flags.learning_rate,
         .local_steps = flags.local_steps,
         .server_learning_rate = flags.server_learning_rate,
         .key = flags.insecure_seed ? shoal::Key::insecure_from_seed(*flags.insecure_seed + run++)
                                    : shoal::Key(),
         .ledger = flags.ledger,
         .shard = shard});
    while (!engine.done()) {
      engine.step([&](std::int64_t client, std::int64_t) {
        return torch::cross_entropy_loss(logits_of(model, training.images(records[client])),
                                         training.labels(records[client]));
      });
    }
    report = engine.report();

    const auto is_right = [&](const at::Tensor& indices) {
      return shoal::NamedTensors{
          {"accuracy", logits_of(model, test.images(indices)).argmax(1) == test.labels(indices)}};
    };
    const auto accuracy =
        shoal::evaluate(is_right, test.size()).at("accuracy").mean().item<double>();
    if (world.rank() == 0) {
      std::cout << std::setprecision(2) << name_of(algorithm) << ": test accuracy "
                << 100 * accuracy << "% at epsilon " << std::ceil(report.epsilon * 100) / 100
                << '\n'
                << std::flush;
    }
  }
  if (world.rank() == 0) {
    std::cout << "\nEach of the two models has this guarantee; publishing both costs more.\n\n"
              << report;
  }
  return 0;
}

}  // namespace
}  // namespace examples

int main(int argc, char** argv) {
  examples::FederatedFlags flags;
  return examples::example_main(
      argc, argv, "DP-FedAvg and DP-SCAFFOLD on Fashion-MNIST, split by label over clients",
      [&](CLI::App& app) {
        app.add_option("--clients", flags.clients)->check(CLI::Range(1, 10'000));
        app.add_option("--clients-per-round", flags.clients_per_round, "Expected, under Poisson");
        app.add_option("--rounds", flags.rounds);
        app.add_option("--epsilon", flags.epsilon, "For each client's whole data");
        app.add_option("--delta", flags.delta);
        app.add_option("--clip-norm", flags.clip_norm, "The bound on a client's upload");
        app.add_option("--learning-rate", flags.learning_rate, "Of a client's SGD");
        app.add_option("--server-learning-rate", flags.server_learning_rate);
        app.add_option("--local-steps", flags.local_steps);
        app.add_option("--insecure-seed", flags.insecure_seed, "Repeatable, with no guarantee");
        app.add_option("--data", flags.data, "The directory of the four IDX files");
        app.add_option("--ledger", flags.ledger, "Records both runs, and gives their total");
      },
      [&] { return examples::train_both(flags); });
}
