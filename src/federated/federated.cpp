#include "shoal/federated.h"

#include <ATen/ATen.h>

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "privacy/base/require.h"
#include "privacy/noise/correlation.h"
#include "privacy/sampling/traits.h"
#include "shoal/privacy/errors.h"
#include "src/distributed/agreement.h"
#include "src/distributed/communicator.h"
#include "src/distributed/model_copies.h"
#include "src/federated/client.h"
#include "src/mechanism/clipped_rows.h"
#include "src/mechanism/run.h"
#include "src/model/random_state.h"

namespace shoal {
namespace {

void require_client_level_plan(const Plan& plan, const FederatedOptions& options) {
  if (plan.unit() == "record") {
    throw PrivacyError(
        "in federated training the plan counts clients, not records, and its report must say so: "
        "make the plan with unit \"client\"");
  }
  const bool is_scaffold = options.algorithm == FederatedAlgorithm::scaffold;
  if ((is_scaffold || options.stateful_clients) && detail::correlated_in(plan.noise()) != nullptr) {
    throw PrivacyError(detail::text(
        is_scaffold ? "SCAFFOLD's clients" : "these clients",
        " keep private state, which the analysis of correlated noise ",
        "does not cover. Use independent noise, or FedAvg with clients that keep none"));
  }
  // Where one client's presence changes who else is drawn, the others' states give it away.
  if ((is_scaffold || options.stateful_clients) &&
      !detail::traits_of(plan.sampling()).independent_draws) {
    throw PrivacyError(detail::text(is_scaffold ? "SCAFFOLD's clients" : "these clients",
                                    " keep private state, which under ", name_of(plan.sampling()),
                                    " sampling can reveal who took part. Use untruncated Poisson ",
                                    "sampling, or let every client take part in every round"));
  }
}

detail::Settings settings_of_federation(const Model& model, const FederatedOptions& options) {
  const auto exactly = [](double value) { return nlohmann::json(value).dump(); };
  detail::Settings settings{
      {"algorithm", std::string(name_of(options.algorithm))},
      {"local_learning_rate", exactly(options.local_learning_rate)},
      {"local_steps", std::to_string(options.local_steps)},
      {"server_learning_rate", exactly(options.server_learning_rate)},
      {"initial corrections", options.public_initial_corrections ? "given" : "zero"}};
  std::ranges::copy(detail::settings_of_model(model), std::back_inserter(settings));
  return settings;
}

}  // namespace

struct FederatedEngine::State {
  bool is_scaffold() const { return options.algorithm == FederatedAlgorithm::scaffold; }
  // Puts a change of correction, which is a gradient, on the scale of a change of weights.
  double correction_scale() const {
    return options.local_learning_rate * static_cast<double>(options.local_steps);
  }

  at::Tensor correction_of(std::int64_t client) const {
    if (const auto found = corrections.find(client); found != corrections.end()) {
      return found->second;
    }
    return at::zeros_like(global_correction);
  }

  void start_corrections(const World& world) {
    global_correction = at::zeros({trainer->size()}, trainer->flat_options());
    if (options.public_initial_corrections) {
      const at::Tensor all = options.public_initial_corrections->detach().to(
          trainer->flat_options(), false, /*copy=*/true);
      world.broadcast(all);
      global_correction = all.mean(0);
      for (const std::int64_t client : options.shard->owned_indices()) {
        corrections[client] = all[client].clone();
      }
      options.public_initial_corrections.reset();
    }
  }

  // The client's correction goes into `staged`, to take effect once the round is released.
  at::Tensor upload_of(std::int64_t client, const ClientLossFunction& loss_fn,
                       std::unordered_map<std::int64_t, at::Tensor>& staged) {
    if (!is_scaffold()) {
      return trainer->train(client, loss_fn, {}).change;
    }
    const at::Tensor correction = correction_of(client);
    const auto [change, gradient] = trainer->train(client, loss_fn, global_correction - correction);
    at::Tensor upload = at::cat({change, (gradient - correction) * correction_scale()});
    // It keeps as much of its change as survives clipping, so that the server's correction stays
    // the mean of the clients'.
    const auto norm = upload.to(at::kDouble).norm().item<double>();
    if (std::isfinite(norm)) {
      staged[client] = at::lerp(correction, gradient, std::min(1.0, options.clip_norm / norm));
    }
    return upload;
  }

  FederatedOptions options;
  std::optional<detail::ClientTrainer> trainer;
  std::optional<detail::Run> run;
  at::Tensor global_correction;
  // Of this rank's clients; zero for one that is missing.
  std::unordered_map<std::int64_t, at::Tensor> corrections;
};

FederatedEngine::FederatedEngine(Model model, const Plan& plan, const FederatedOptions& options)
    : state_(new State{options}) {
  State& state = *state_;
  state.options.key.reset();
  auto common = detail::CommonOptions::of(options);
  const World& world = common.world;
  const std::int64_t clients = dataset_size(plan.sampling());
  detail::stage_beside(world, model);
  detail::Communicator(world).together("FederatedEngine()", [&] {
    require_client_level_plan(plan, options);
    detail::require_positive("server_learning_rate", options.server_learning_rate);
    state.trainer.emplace(std::move(model), clients, options.local_learning_rate,
                          options.local_steps);
    if (const auto& initial = options.public_initial_corrections) {
      detail::require(state.is_scaffold(), "only SCAFFOLD has corrections");
      detail::require(initial->sizes() == at::IntArrayRef{clients, state.trainer->size()},
                      "public_initial_corrections must have the shape [", clients, ", ",
                      state.trainer->size(), "], got ", initial->sizes());
    }
    detail::require_positive("clip_norm", options.clip_norm);
    if (!options.shard) {
      state.options.shard.emplace(clients, world.rank(), world.size());
    }
  });
  const detail::ClientTrainer& trainer = *state.trainer;
  detail::refuse_differences(world, detail::differences_from_first(
                                        world, settings_of_federation(trainer.model(), options)));

  common.shard = state.options.shard;
  state.run.emplace(plan, common,
                    detail::SumOptions{
                        .size = trainer.size() * (state.is_scaffold() ? 2 : 1),
                        .type = trainer.flat_options(),
                        .purpose = detail::text("federated training, ", name_of(options.algorithm)),
                        .clipping = detail::describe_row_clipping(options.clip_norm),
                        .physical_batch_size = 1,
                        .independence = Independence::traced});
  detail::copy_weights_from_first(world, trainer.model());
  state.start_corrections(world);
}

FederatedEngine::FederatedEngine(FederatedEngine&&) noexcept = default;
FederatedEngine& FederatedEngine::operator=(FederatedEngine&&) noexcept = default;
FederatedEngine::~FederatedEngine() = default;

void FederatedEngine::step(const ClientLossFunction& loss_fn) {
  State& state = *state_;
  std::unordered_map<std::int64_t, at::Tensor> staged;
  const Model& model = state.trainer->model();
  const at::Device device = state.trainer->flat_options().device();
  const auto restore_random_state = model::save_random_state(model, device);
  detail::OpenStep step = state.run->begin(state.options.clip_norm);
  try {
    state.trainer->watch().begin_round();
    for (const at::Tensor& drawn : step.batches()) {
      const auto client = drawn.item<std::int64_t>();
      // Else one client's presence would shift the dropout masks and minibatches of the others.
      model::seed_random_state(model, device, step.key_for_own_draws(client));
      const at::Tensor upload = state.upload_of(client, loss_fn, staged);
      detail::add_clipped_rows(upload.unsqueeze(0), state.options.clip_norm, step.sum());
      step.count(1);
    }
    step.set_independence(state.trainer->watch().independence());
    restore_random_state();
  } catch (...) {
    step.abandon();
    restore_random_state();
    throw;
  }
  const at::Tensor mean = std::move(step).release().noisy_mean;

  const std::int64_t size = state.trainer->size();
  state.trainer->move_by(mean.narrow(0, 0, size), state.options.server_learning_rate);
  if (state.is_scaffold()) {
    // The mechanism divided by the expected cohort, and the correction is a mean over all clients.
    const Sampling& sampling = state.run->plan().sampling();
    const double rate =
        static_cast<double>(batch_size(sampling)) / static_cast<double>(dataset_size(sampling));
    state.global_correction.add_(mean.narrow(0, size, size), rate / state.correction_scale());
    for (auto& [client, correction] : staged) {
      state.corrections[client] = std::move(correction);
    }
  }
}

bool FederatedEngine::done() const {
  return state_->run->done();
}

std::int64_t FederatedEngine::steps_taken() const {
  return state_->run->steps_taken();
}

Report FederatedEngine::report() const {
  return state_->run->report();
}

void FederatedEngine::close() {
  state_->run->close();
}

at::Tensor FederatedEngine::global_correction() const {
  return state_->global_correction.clone();
}

at::Tensor FederatedEngine::unprotected_client_correction(std::int64_t client) const {
  const Shard& shard = *state_->options.shard;
  detail::require(shard.owns(client), "client ", client, " lives on rank ",
                  shard.owner_of(client).value_or(-1), ", not on rank ", shard.rank());
  return state_->correction_of(client).clone();
}

std::string_view name_of(FederatedAlgorithm algorithm) {
  return algorithm == FederatedAlgorithm::scaffold ? "scaffold" : "fedavg";
}

FederatedAlgorithm parse_federated_algorithm(std::string_view name) {
  detail::require(name == "fedavg" || name == "scaffold",
                  R"(algorithm must be "fedavg" or "scaffold", got ")", name, '"');
  return name == "scaffold" ? FederatedAlgorithm::scaffold : FederatedAlgorithm::fedavg;
}

}  // namespace shoal
