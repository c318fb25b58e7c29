#include "shoal/federated.h"

#include <catch2/catch_approx.hpp>

#include "tests/engine/regression.h"

namespace shoal::testing {
namespace {

constexpr std::int64_t kClients = 9;

Plan client_plan(const Sampling& sampling, std::int64_t rounds, double noise_multiplier) {
  return {sampling,
          {.delta = 1e-6, .steps = rounds, .noise_multiplier = noise_multiplier, .unit = "client"}};
}

// Client i's loss is |a_i * (w - t_i)|^2 / 2, so its gradient is a_i^2 * (w - t_i).
struct Quadratics {
  explicit Quadratics(std::int64_t size = 3) {
    torch::manual_seed(0);
    a = torch::rand({kClients, size}, torch::kDouble) + 0.5;
    t = torch::randn({kClients, size}, torch::kDouble) * 3;
    w = torch::randn({size}, torch::kDouble).requires_grad_();
  }
  Model model() const { return NamedTensors{{"w", w}}; }
  ClientLossFunction loss_fn() {
    return [this](std::int64_t client, std::int64_t) {
      drawn[client] = 1;
      return (a[client] * (w - t[client])).square().sum() / 2;
    };
  }
  // Three steps at a rate of 0.1, for all clients at once: their changes and mean gradients.
  std::pair<at::Tensor, at::Tensor> local_sgd(const at::Tensor& start,
                                              const at::Tensor& corrections) const {
    at::Tensor y = start.expand_as(t);
    at::Tensor gradients = torch::zeros_like(t);
    for (int step = 0; step < 3; ++step) {
      const at::Tensor gradient = a.square() * (y - t);
      gradients = gradients + gradient / 3;
      y = y - 0.1 * (gradient + corrections);
    }
    return {y - start, gradients};
  }

  CapturedWarnings warnings;
  at::Tensor a;
  at::Tensor t;
  at::Tensor w;
  at::Tensor drawn = torch::zeros({kClients, 1}, torch::kDouble);
};

FederatedOptions three_local_steps(FederatedAlgorithm algorithm, double clip_norm) {
  return {.algorithm = algorithm,
          .clip_norm = clip_norm,
          .local_learning_rate = 0.1,
          .local_steps = 3,
          .key = seeded_key()};
}

at::Tensor all_corrections(const FederatedEngine& engine, const World& world) {
  at::Tensor all = torch::zeros({kClients, 3}, torch::kDouble);
  for (std::int64_t client = world.rank(); client < kClients; client += world.size()) {
    all[client] = engine.unprotected_client_correction(client);
  }
  world.all_reduce(all);
  return all;
}

// The largest error in each of SCAFFOLD's invariants, over several rounds.
Json scaffold_errors(int rank, bool from_zero, double clip_norm) {
  const World world = World::from_launcher();
  Quadratics task;
  FederatedOptions options = three_local_steps(FederatedAlgorithm::scaffold, clip_norm);
  at::Tensor expected = torch::zeros_like(task.t);
  if (!from_zero) {
    options.public_initial_corrections = expected = torch::randn_like(task.t);
  }
  task.w.detach().add_(rank);
  FederatedEngine engine(task.model(), client_plan(Poisson{kClients, 3}, 8, 0), options);
  std::array<double, 4> errors{};
  const auto note = [&](int which, const at::Tensor& left, const at::Tensor& right) {
    errors.at(which) = std::max(errors.at(which), largest_gap(left, right));
  };
  while (!engine.done()) {
    const at::Tensor start = task.w.detach().clone();
    const at::Tensor before = all_corrections(engine, world);
    const auto [changes, gradients] = task.local_sgd(start, expected.mean(0) - expected);
    task.drawn.zero_();
    engine.step(task.loss_fn());
    world.all_reduce(task.drawn);

    const at::Tensor norms =
        torch::cat({changes, 0.3 * (gradients - expected)}, 1).norm(2, 1, true);
    const at::Tensor kept = task.drawn * (clip_norm / norms).clamp_max(1);
    expected = expected + kept * (gradients - expected);
    const at::Tensor after = all_corrections(engine, world);
    note(0, engine.global_correction(), after.mean(0));
    note(1, after, expected);
    note(2, after * (1 - task.drawn), before * (1 - task.drawn));
    note(3, task.w.detach(), start + (kept * changes).sum(0) / 3);
  }
  return {{"errors", errors}, {"model", values_of(task.w)}};
}

}  // namespace

TEST_CASE("SCAFFOLD keeps its invariants, from zero and other corrections, on 1 to 3 ranks") {
  for (const auto& [from_zero, clip_norm] : {std::pair{true, 1e9}, {false, 1e9}, {false, 0.5}}) {
    Json alone;
    for (const int size : {1, from_zero ? 3 : 2}) {
      const auto results = run_ranks(size, [zero = from_zero, bound = clip_norm](int rank) {
        return scaffold_errors(rank, zero, bound);
      });
      alone = size == 1 ? results[0]["model"] : alone;
      for (const Json& result : results) {
        CHECK(std::ranges::max(result["errors"].get<std::vector<double>>()) < 1e-12);
        CHECK(result["errors"][2] == 0);
        CHECK(result["model"] == results[0]["model"]);
        CHECK(largest_gap(result["model"], alone) < 1e-12);
      }
    }
  }
}

TEST_CASE("FedAvg applies the mean of the clipped changes, and drifts where SCAFFOLD does not") {
  Quadratics task;
  const at::Tensor start = task.w.detach().clone();
  FederatedOptions options = three_local_steps(FederatedAlgorithm::fedavg, 1.0);
  options.server_learning_rate = 0.5;
  FederatedEngine(task.model(), client_plan(FixedSize{kClients, 4}, 1, 0), options)
      .step(task.loss_fn());
  at::Tensor changes = task.local_sgd(start, torch::zeros({})).first;
  changes /= changes.norm(2, 1, true).clamp_min(1);
  CHECK(largest_gap(task.w.detach(), start + 0.5 * (task.drawn * changes).sum(0) / 4) < 1e-12);

  const auto distance_from_optimum = [](FederatedAlgorithm algorithm) {
    Quadratics fresh;
    FederatedEngine engine(fresh.model(), client_plan(Poisson{kClients, kClients}, 50, 0),
                           three_local_steps(algorithm, 1e9));
    while (!engine.done()) {
      engine.step(fresh.loss_fn());
    }
    return largest_gap(fresh.w.detach(),
                       (fresh.a.square() * fresh.t).sum(0) / fresh.a.square().sum(0));
  };
  CHECK(distance_from_optimum(FederatedAlgorithm::scaffold) < 1e-5);
  CHECK(distance_from_optimum(FederatedAlgorithm::fedavg) > 1e-2);
}

TEST_CASE("both halves of SCAFFOLD's upload get the plan's noise") {
  Quadratics task(10'000);
  const at::Tensor start = task.w.detach().clone();
  const Plan plan = client_plan(Poisson{kClients, 3}, 1, 1.5);
  FederatedEngine engine(task.model(), plan, three_local_steps(FederatedAlgorithm::scaffold, 2));
  engine.step([](std::int64_t, std::int64_t) { return torch::zeros({}); });
  CHECK((task.w - start).std().item<double>() == Catch::Approx(1.5 * 2 / 3).epsilon(0.03));
  CHECK(engine.global_correction().std().item<double>() ==
        Catch::Approx(1.5 * 2 / kClients / 0.3).epsilon(0.03));
  CHECK(engine.report().epsilon == plan.epsilon());
  CHECK(engine.report().unit == "client");
}

TEST_CASE("clients with state need untruncated Poisson sampling or full participation") {
  const Quadratics task;
  FederatedOptions stateful = three_local_steps(FederatedAlgorithm::fedavg, 1);
  stateful.stateful_clients = true;
  for (const FederatedOptions& options :
       {stateful, three_local_steps(FederatedAlgorithm::scaffold, 1)}) {
    const auto error_under = [&](const Sampling& sampling) {
      return error_of([&] { FederatedEngine(task.model(), client_plan(sampling, 1, 1), options); });
    };
    for (const Sampling& sampling :
         std::vector<Sampling>{FixedSize{9, 3}, TruncatedPoisson{9, 3, 5},
                               TruncatedPoisson{9, 9, 8}, Shuffle{9, 3}, BallsInBins{9, 3}}) {
      CHECK(mentions(error_under(sampling), {"PrivacyError", "private state", "Poisson"}));
    }
    CHECK(error_under(Poisson{9, 3}).empty());
    CHECK(error_under(Shuffle{9, 9}).empty());
  }
  CHECK_THROWS_AS(FederatedEngine(task.model(), plan_with_noise(Poisson{9, 3}, 1, 1), stateful),
                  PrivacyError);
}

TEST_CASE("a client leaves no trace in the model, whether it finishes, fails or diverges") {
  const CapturedWarnings warnings;
  torch::nn::Sequential model(torch::nn::Linear(2, 2), torch::nn::BatchNorm1d(2));
  const at::Tensor weight = model->parameters()[0];
  const at::Tensor start = weight.detach().clone();
  FederatedEngine engine(model, client_plan(Poisson{3, 3}, 2, 0),
                         three_local_steps(FederatedAlgorithm::scaffold, 1));
  const auto loss = [&] { return model->forward(torch::randn({4, 2}) + 5).pow(3).mean(); };

  CHECK_THROWS_AS(engine.step([&](std::int64_t client, std::int64_t step) {
    return client == 2 && step == 2 ? throw std::out_of_range("lost") : loss();
  }),
                  std::out_of_range);
  CHECK(weight.equal(start));
  CHECK_FALSE(engine.unprotected_client_correction(0).any().item<bool>());

  engine.step([&](std::int64_t client, std::int64_t) { return loss() * (client == 1 ? NAN : 1); });
  CHECK(weight.isfinite().all().item<bool>());
  CHECK(engine.unprotected_client_correction(0).any().item<bool>());
  CHECK_FALSE(engine.unprotected_client_correction(1).any().item<bool>());
  CHECK_FALSE(model->named_buffers()["1.running_mean"].any().item<bool>());
}

}  // namespace shoal::testing
