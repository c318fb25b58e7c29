// Every public name that shoal::shoal added to shoal::privacy in release 1.

#include <shoal/batch_memory_manager.h>
#include <shoal/canaries.h>
#include <shoal/clipping.h>
#include <shoal/clipping_rule.h>
#include <shoal/engine.h>
#include <shoal/federated.h>
#include <shoal/mechanism.h>
#include <shoal/model.h>
#include <shoal/optimizer.h>
#include <shoal/partition.h>
#include <shoal/private_statistics.h>
#include <shoal/replicas.h>
#include <shoal/shoal.h>
#include <shoal/statistics.h>
#include <shoal/world.h>
#include <torch/torch.h>

#include <catch2/catch_test_macros.hpp>

#include "pin.h"

namespace release_1::names {

using namespace shoal;
using at::Tensor;
using std::int64_t;
using Tensors = std::vector<Tensor>;

static_assert(std::derived_from<DistributedError, std::runtime_error>);
static_assert(std::same_as<Seconds, std::chrono::duration<double>>);
static_assert(std::same_as<LayerBounds, std::map<std::string, double>>);
static_assert(std::same_as<NamedTensors, std::vector<std::pair<std::string, Tensor>>>);
static_assert(std::convertible_to<double, ClipNorm> && std::convertible_to<LayerBounds, ClipNorm>);
static_assert(std::same_as<LossFunction, std::function<Tensor(const Tensor&)>>);
static_assert(std::same_as<ContributionFunction, std::function<Tensor(const Tensor&)>>);
static_assert(std::same_as<MetricFunction, std::function<NamedTensors(const Tensor&)>>);
static_assert(std::same_as<ClientLossFunction, std::function<Tensor(int64_t, int64_t)>>);
static_assert(kMovable<Engine> && kMovable<Mechanism> && kMovable<FederatedEngine>);
static_assert(kMovable<BatchMemoryManager> && std::copyable<World> && std::copyable<Moments>);
static_assert(std::copyable<Model> && std::copyable<Optimizer> && std::copyable<Canaries>);
static_assert(World::kDefaultTimeout == Seconds(600));

void pin_batch_memory_manager_options_fields() {
  const BatchMemoryManagerOptions value{.physical_batch_size = some<std::optional<int64_t>>(),
                                        .key = some<std::optional<Key>>(),
                                        .process_group = some<std::optional<World>>(),
                                        .shard = some<std::optional<Shard>>(),
                                        .timeout = some<std::optional<Seconds>>()};
  is<std::optional<int64_t>>(value.physical_batch_size);
  is<std::optional<Key>>(value.key);
  is<std::optional<World>>(value.process_group);
  is<std::optional<Shard>>(value.shard);
  is<std::optional<Seconds>>(value.timeout);
}

void pin_canary_options_fields() {
  const CanaryOptions value{.count = some<std::optional<int64_t>>(),
                            .gradient_norm = some<double>(),
                            .key = some<std::optional<Key>>(),
                            .process_group = some<std::optional<World>>(),
                            .device = some<at::Device>()};
  is<std::optional<int64_t>>(value.count);
  is<double>(value.gradient_norm);
  is<std::optional<Key>>(value.key);
  is<std::optional<World>>(value.process_group);
  is<at::Device>(value.device);
}

void pin_adaptive_clipping_fields() {
  const AdaptiveClipping value{
      .target_quantile = some<double>(), .rate = some<double>(), .budget_share = some<double>()};
  is<double>(value.target_quantile);
  is<double>(value.rate);
  is<double>(value.budget_share);
}

void pin_clipping_rule_fields() {
  const ClippingRule value{
      .input_dims = some<std::function<std::vector<std::optional<int64_t>>(
          torch::autograd::Node & node, int64_t dim)>>(),
      .row_gradients = some<std::function<Tensor(torch::autograd::Node & node, std::size_t input,
                                                 const Tensor& output_gradient, int64_t dim)>>()};
  is<std::function<std::vector<std::optional<int64_t>>(torch::autograd::Node & node, int64_t dim)>>(
      value.input_dims);
  is<std::function<Tensor(torch::autograd::Node & node, std::size_t input,
                          const Tensor& output_gradient, int64_t dim)>>(value.row_gradients);
}

void pin_engine_options_fields() {
  const EngineOptions value{.clip_norm = some<ClipNorm>(),
                            .physical_batch_size = some<std::optional<int64_t>>(),
                            .clipping = some<Clipping>(),
                            .clipping_method = some<ClippingMethod>(),
                            .key = some<std::optional<Key>>(),
                            .ledger = some<std::optional<std::filesystem::path>>(),
                            .process_group = some<std::optional<World>>(),
                            .shard = some<std::optional<Shard>>(),
                            .timeout = some<std::optional<Seconds>>(),
                            .adaptive = some<AdaptiveClipping>()};
  is<ClipNorm>(value.clip_norm);
  is<std::optional<int64_t>>(value.physical_batch_size);
  is<Clipping>(value.clipping);
  is<ClippingMethod>(value.clipping_method);
  is<std::optional<Key>>(value.key);
  is<std::optional<std::filesystem::path>>(value.ledger);
  is<std::optional<World>>(value.process_group);
  is<std::optional<Shard>>(value.shard);
  is<std::optional<Seconds>>(value.timeout);
  is<AdaptiveClipping>(value.adaptive);
}

void pin_unprotected_fields() {
  const Unprotected value{.loss = some<double>(),
                          .indices = some<Tensor>(),
                          .batch_size = some<int64_t>(),
                          .local_batch_size = some<int64_t>(),
                          .norms = some<Tensor>()};
  is<double>(value.loss);
  is<Tensor>(value.indices);
  is<int64_t>(value.batch_size);
  is<int64_t>(value.local_batch_size);
  is<Tensor>(value.norms);
}

void pin_step_result_fields() {
  const StepResult value{.step = some<int64_t>(), .unprotected = some<Unprotected>()};
  is<int64_t>(value.step);
  is<Unprotected>(value.unprotected);
}

void pin_save_options_fields() {
  const SaveOptions value{.extra = some<SavedState>(), .trainable_only = some<bool>()};
  is<SavedState>(value.extra);
  is<bool>(value.trainable_only);
}

void pin_load_options_fields() {
  const LoadOptions value{.assume_no_lost_steps = some<bool>()};
  is<bool>(value.assume_no_lost_steps);
}

void pin_federated_options_fields() {
  const FederatedOptions value{.algorithm = some<FederatedAlgorithm>(),
                               .clip_norm = some<double>(),
                               .local_learning_rate = some<double>(),
                               .local_steps = some<int64_t>(),
                               .server_learning_rate = some<double>(),
                               .stateful_clients = some<bool>(),
                               .public_initial_corrections = some<std::optional<Tensor>>(),
                               .key = some<std::optional<Key>>(),
                               .ledger = some<std::optional<std::filesystem::path>>(),
                               .process_group = some<std::optional<World>>(),
                               .shard = some<std::optional<Shard>>(),
                               .timeout = some<std::optional<Seconds>>()};
  is<FederatedAlgorithm>(value.algorithm);
  is<double>(value.clip_norm);
  is<double>(value.local_learning_rate);
  is<int64_t>(value.local_steps);
  is<double>(value.server_learning_rate);
  is<bool>(value.stateful_clients);
  is<std::optional<Tensor>>(value.public_initial_corrections);
  is<std::optional<Key>>(value.key);
  is<std::optional<std::filesystem::path>>(value.ledger);
  is<std::optional<World>>(value.process_group);
  is<std::optional<Shard>>(value.shard);
  is<std::optional<Seconds>>(value.timeout);
}

void pin_mechanism_options_fields() {
  const MechanismOptions value{.size = some<int64_t>(),
                               .clip_norm = some<double>(),
                               .physical_batch_size = some<std::optional<int64_t>>(),
                               .key = some<std::optional<Key>>(),
                               .ledger = some<std::optional<std::filesystem::path>>(),
                               .process_group = some<std::optional<World>>(),
                               .shard = some<std::optional<Shard>>(),
                               .timeout = some<std::optional<Seconds>>(),
                               .dtype = some<at::ScalarType>(),
                               .device = some<at::Device>(),
                               .purpose = some<std::string>()};
  is<int64_t>(value.size);
  is<double>(value.clip_norm);
  is<std::optional<int64_t>>(value.physical_batch_size);
  is<std::optional<Key>>(value.key);
  is<std::optional<std::filesystem::path>>(value.ledger);
  is<std::optional<World>>(value.process_group);
  is<std::optional<Shard>>(value.shard);
  is<std::optional<Seconds>>(value.timeout);
  is<at::ScalarType>(value.dtype);
  is<at::Device>(value.device);
  is<std::string>(value.purpose);
}

void pin_saved_state_fields() {
  const SavedState value{.tensors = some<NamedTensors>(), .json = some<std::string>()};
  is<NamedTensors>(value.tensors);
  is<std::string>(value.json);
}

void pin_private_moments_options_fields() {
  const PrivateMomentsOptions value{.lower = some<std::vector<double>>(),
                                    .upper = some<std::vector<double>>(),
                                    .delta = some<double>(),
                                    .epsilon = some<std::optional<double>>(),
                                    .noise_multiplier = some<std::optional<double>>(),
                                    .adjacency = some<Adjacency>(),
                                    .unit = some<std::string>(),
                                    .physical_batch_size = some<int64_t>(),
                                    .key = some<std::optional<Key>>(),
                                    .ledger = some<std::optional<std::filesystem::path>>(),
                                    .process_group = some<std::optional<World>>(),
                                    .shard = some<std::optional<Shard>>(),
                                    .timeout = some<std::optional<Seconds>>()};
  is<std::vector<double>>(value.lower);
  is<std::vector<double>>(value.upper);
  is<double>(value.delta);
  is<std::optional<double>>(value.epsilon);
  is<std::optional<double>>(value.noise_multiplier);
  is<Adjacency>(value.adjacency);
  is<std::string>(value.unit);
  is<int64_t>(value.physical_batch_size);
  is<std::optional<Key>>(value.key);
  is<std::optional<std::filesystem::path>>(value.ledger);
  is<std::optional<World>>(value.process_group);
  is<std::optional<Shard>>(value.shard);
  is<std::optional<Seconds>>(value.timeout);
}

void pin_private_moments_fields() {
  const PrivateMoments value{
      .mean = some<Tensor>(), .stddev = some<Tensor>(), .report = some<Report>()};
  is<Tensor>(value.mean);
  is<Tensor>(value.stddev);
  is<Report>(value.report);
}

void pin_replica_check_fields() {
  const ReplicaCheck value{.name = some<std::string>(),
                           .ranks = some<std::vector<int>>(),
                           .message = some<std::string>()};
  is<std::string>(value.name);
  is<std::vector<int>>(value.ranks);
  is<std::string>(value.message);
}

void pin_evaluate_options_fields() {
  const EvaluateOptions value{.batch_size = some<int64_t>(),
                              .process_group = some<std::optional<World>>(),
                              .shard = some<std::optional<Shard>>()};
  is<int64_t>(value.batch_size);
  is<std::optional<World>>(value.process_group);
  is<std::optional<Shard>>(value.shard);
}

void pin_padded_batches_fields() {
  const PaddedBatches value{.indices = some<Tensor>(), .mask = some<Tensor>()};
  is<Tensor>(value.indices);
  is<Tensor>(value.mask);
}

void pin_model(Model& model, torch::nn::Module& module) {
  model = some<NamedTensors>();
  model = module.named_parameters();
  model = module;
  model = some<std::shared_ptr<torch::nn::LinearImpl>>();
  model = some<torch::nn::Sequential>();
  model.parameters = some<NamedTensors>();
  model.buffers = some<std::function<NamedTensors()>>();
  model.batch_coupled_layers = some<std::function<std::vector<std::string>()>>();
  model.save_host_state = some<std::function<std::function<void()>()>>();
}

void pin_optimizer(Optimizer& optimizer, torch::optim::SGD& sgd) {
  optimizer = Optimizer();
  optimizer = nullptr;
  optimizer = sgd;
  optimizer = some<std::shared_ptr<torch::optim::SGD>>();
  optimizer.parameters = some<std::function<Tensors()>>();
  optimizer.step = some<std::function<void()>>();
  optimizer.save_state = some<std::function<SavedState()>>();
  optimizer.load_state = some<std::function<void(const SavedState&)>>();
  optimizer.reevaluates_loss = true;
}

void pin_engine(const std::filesystem::path& path, const Engine& fixed) {
  Engine engine(some<Model>(), some<Optimizer>(), some<Plan>(), some<EngineOptions>());
  is<StepResult>(engine.step(some<LossFunction>()));
  static_assert(noexcept(engine.request_stop()));
  engine.request_stop();
  engine.save(path);
  engine.save(path, some<SaveOptions>());
  is<SavedState>(engine.load(path));
  is<SavedState>(engine.load(path, some<LoadOptions>()));
  engine.close();
  is<bool>(fixed.done());
  is<int64_t>(fixed.steps_taken());
  is<Report>(fixed.report());
  is<Tensors>(fixed.physical_batches(some<int64_t>()));
  is<bool>(fixed.checking());
  is<ClippingMethod>(fixed.clipping_method());
  is<double>(fixed.clip_norm());
  is<Plan>(fixed.plan());
  is<World>(fixed.world());
  register_rule(some<std::string>(), some<ClippingRule>());
}

void pin_mechanism(const Mechanism& fixed) {
  Mechanism mechanism(some<Plan>(), some<MechanismOptions>());
  is<Tensor>(mechanism.step(some<ContributionFunction>()));
  mechanism.close();
  is<bool>(fixed.done());
  is<int64_t>(fixed.steps_taken());
  is<Report>(fixed.report());
  is<Plan>(fixed.plan());
  is<World>(fixed.world());
}

void pin_federated_engine(const FederatedEngine& fixed) {
  FederatedEngine engine(some<Model>(), some<Plan>(), some<FederatedOptions>());
  engine.step(some<ClientLossFunction>());
  engine.close();
  is<bool>(fixed.done());
  is<int64_t>(fixed.steps_taken());
  is<Report>(fixed.report());
  is<Tensor>(fixed.global_correction());
  is<Tensor>(fixed.unprotected_client_correction(some<int64_t>()));
}

void pin_batch_memory_manager(int64_t step) {
  is<BatchMemoryManager>(BatchMemoryManager(some<Sampling>()));
  const BatchMemoryManager manager(some<Sampling>(), some<BatchMemoryManagerOptions>());
  is<Tensors>(manager.physical_batches(step));
  is<Tensors>(manager.split(step, some<Tensor>()));
}

void pin_canaries(const Canaries& fixed, const Tensor& tensor, const Plan& plan) {
  is<Canaries>(Canaries(some<int64_t>()));
  Canaries canaries(some<int64_t>(), some<CanaryOptions>());
  canaries.observe();
  canaries.observe(0.5);
  is<Tensor>(fixed.parameter());
  is<Tensor>(fixed.losses(tensor));
  is<Tensor>(fixed.losses(tensor, some<std::optional<Tensor>>()));
  is<ScoreAudit>(fixed.audit(some<Report>()));
  is<ScoreAudit>(fixed.audit(some<Report>(), 0.9));
  is<ScoreAudit>(audit_canaries(plan));
  is<ScoreAudit>(audit_canaries(plan, some<EngineOptions>(), some<std::optional<int64_t>>(), 0.9));
}

void pin_world(const World& world, const Tensor& tensor, Seconds timeout) {
  is<World>(World::from_launcher());
  is<World>(World::from_launcher(timeout));
  is<World>(World::alone());
  some<std::function<void(World)>>()(some<c10::intrusive_ptr<c10d::ProcessGroup>>());
  is<World>(world.with_timeout(timeout));
  is<int>(world.rank());
  is<int>(world.size());
  is<at::Device>(world.device());
  world.all_reduce(tensor);
  world.broadcast(tensor);
  is<Tensors>(world.all_gather(tensor));
  is<std::vector<std::string>>(world.all_gather(some<std::string>()));
  world.barrier();
  is<Key>(world.shared_key());
  is<Key>(world.shared_key(some<Key>()));
  is<const char*>(DistributedError(some<std::string>()).what());
}

void pin_checks(const World& world, std::span<const int64_t> validation) {
  is<PartitionCheck>(check_partition(some<PartitionPart>(), world));
  is<PartitionCheck>(check_partition(some<PartitionPart>(), world, validation));
  is<PartitionCheck>(check_partition(some<Shard>()));
  is<PartitionCheck>(check_partition(some<Shard>(), world, validation));
  is<ReplicaCheck>(check_replicas(some<Tensor>()));
  is<ReplicaCheck>(check_replicas(some<Tensor>(), world));
  is<ReplicaCheck>(check_replicas(some<Model>()));
  is<ReplicaCheck>(check_replicas(some<Model>(), world));
  is<bool>(some<ReplicaCheck>().identical());
  is<bool>(static_cast<bool>(some<ReplicaCheck>()));
}

void pin_statistics(const Moments& fixed, const Tensor& tensor, const std::optional<Tensor>& mask,
                    int64_t count) {
  Moments moments;
  moments.add(tensor);
  moments.add(tensor, mask);
  moments.merge(fixed);
  is<Moments>(fixed.reduce());
  is<Moments>(fixed.reduce(some<World>()));
  is<int64_t>(fixed.count());
  is<Tensor>(fixed.sum());
  is<Tensor>(fixed.mean());
  is<Tensor>(fixed.variance());
  is<Tensor>(fixed.variance(count));
  is<Tensor>(fixed.stddev());
  is<Tensor>(fixed.stddev(count));
  is<std::map<std::string, Moments>>(evaluate(some<MetricFunction>(), count));
  is<std::map<std::string, Moments>>(
      evaluate(some<MetricFunction>(), count, some<EvaluateOptions>()));
  is<PaddedBatches>(padded_batches(some<Shard>(), count));
  is<Tensor>(gather_rows(tensor, tensor));
  is<Tensor>(gather_rows(tensor, tensor, mask, some<World>()));
  is<PrivateMoments>(private_moments(tensor, some<PrivateMomentsOptions>()));
  is<PrivateMoments>(private_moments(some<std::function<Tensor(const Tensor&)>>(), count, count,
                                     some<PrivateMomentsOptions>()));
}

TEST_CASE("release 1: the options of shoal::shoal keep their defaults") {
  CHECK_FALSE(BatchMemoryManagerOptions{}.physical_batch_size.has_value());
  CHECK_FALSE(BatchMemoryManagerOptions{}.key.has_value());
  CHECK_FALSE(BatchMemoryManagerOptions{}.process_group.has_value());
  CHECK_FALSE(BatchMemoryManagerOptions{}.shard.has_value());
  CHECK_FALSE(BatchMemoryManagerOptions{}.timeout.has_value());
  CHECK_FALSE(CanaryOptions{}.count.has_value());
  CHECK(CanaryOptions{}.gradient_norm == 1e4);
  CHECK_FALSE(CanaryOptions{}.key.has_value());
  CHECK_FALSE(CanaryOptions{}.process_group.has_value());
  CHECK(CanaryOptions{}.device == at::kCPU);
  CHECK(AdaptiveClipping{}.target_quantile == 0.5);
  CHECK(AdaptiveClipping{}.rate == 0.2);
  CHECK(AdaptiveClipping{}.budget_share == 0.05);
  CHECK_FALSE(EngineOptions{}.physical_batch_size.has_value());
  CHECK(EngineOptions{}.clipping == Clipping::flat);
  CHECK(EngineOptions{}.clipping_method == ClippingMethod::automatic);
  CHECK_FALSE(EngineOptions{}.key.has_value());
  CHECK_FALSE(EngineOptions{}.ledger.has_value());
  CHECK_FALSE(EngineOptions{}.process_group.has_value());
  CHECK_FALSE(EngineOptions{}.shard.has_value());
  CHECK_FALSE(EngineOptions{}.timeout.has_value());
  CHECK_FALSE(SaveOptions{}.trainable_only);
  CHECK_FALSE(LoadOptions{}.assume_no_lost_steps);
  CHECK(FederatedOptions{}.algorithm == FederatedAlgorithm::fedavg);
  CHECK(FederatedOptions{}.clip_norm == 0);
  CHECK(FederatedOptions{}.local_learning_rate == 0);
  CHECK(FederatedOptions{}.local_steps == 1);
  CHECK(FederatedOptions{}.server_learning_rate == 1);
  CHECK_FALSE(FederatedOptions{}.stateful_clients);
  CHECK_FALSE(FederatedOptions{}.public_initial_corrections.has_value());
  CHECK_FALSE(FederatedOptions{}.key.has_value());
  CHECK_FALSE(FederatedOptions{}.ledger.has_value());
  CHECK_FALSE(FederatedOptions{}.process_group.has_value());
  CHECK_FALSE(FederatedOptions{}.shard.has_value());
  CHECK_FALSE(FederatedOptions{}.timeout.has_value());
  CHECK(MechanismOptions{}.size == 0);
  CHECK(MechanismOptions{}.clip_norm == 0);
  CHECK_FALSE(MechanismOptions{}.physical_batch_size.has_value());
  CHECK_FALSE(MechanismOptions{}.key.has_value());
  CHECK_FALSE(MechanismOptions{}.ledger.has_value());
  CHECK_FALSE(MechanismOptions{}.process_group.has_value());
  CHECK_FALSE(MechanismOptions{}.shard.has_value());
  CHECK_FALSE(MechanismOptions{}.timeout.has_value());
  CHECK(MechanismOptions{}.dtype == at::kFloat);
  CHECK(MechanismOptions{}.device == at::kCPU);
  CHECK(MechanismOptions{}.purpose == "mechanism");
  CHECK(SavedState{}.json == "null");
  CHECK(PrivateMomentsOptions{}.delta == 0);
  CHECK_FALSE(PrivateMomentsOptions{}.epsilon.has_value());
  CHECK_FALSE(PrivateMomentsOptions{}.noise_multiplier.has_value());
  CHECK(PrivateMomentsOptions{}.adjacency == Adjacency::add_remove);
  CHECK(PrivateMomentsOptions{}.unit == "record");
  CHECK(PrivateMomentsOptions{}.physical_batch_size == 1024);
  CHECK_FALSE(PrivateMomentsOptions{}.key.has_value());
  CHECK_FALSE(PrivateMomentsOptions{}.ledger.has_value());
  CHECK_FALSE(PrivateMomentsOptions{}.process_group.has_value());
  CHECK_FALSE(PrivateMomentsOptions{}.shard.has_value());
  CHECK_FALSE(PrivateMomentsOptions{}.timeout.has_value());
  CHECK(EvaluateOptions{}.batch_size == 256);
  CHECK_FALSE(EvaluateOptions{}.process_group.has_value());
  CHECK_FALSE(EvaluateOptions{}.shard.has_value());
  CHECK_FALSE(Optimizer().reevaluates_loss);
}

TEST_CASE("release 1: the choices of shoal::shoal keep their names") {
  const auto check = [](auto choice, std::string_view name, auto parsed) {
    CHECK(name_of(choice) == name);
    CHECK(parsed == choice);
  };
  check(Clipping::flat, "flat", parse_clipping("flat"));
  check(Clipping::per_layer, "per_layer", parse_clipping("per_layer"));
  check(Clipping::automatic, "automatic", parse_clipping("automatic"));
  check(Clipping::adaptive, "adaptive", parse_clipping("adaptive"));
  check(ClippingMethod::automatic, "auto", parse_clipping_method("auto"));
  check(ClippingMethod::graph, "graph", parse_clipping_method("graph"));
  check(ClippingMethod::one_at_a_time, "one_at_a_time", parse_clipping_method("one_at_a_time"));
  check(FederatedAlgorithm::fedavg, "fedavg", parse_federated_algorithm("fedavg"));
  check(FederatedAlgorithm::scaffold, "scaffold", parse_federated_algorithm("scaffold"));
}

}  // namespace release_1::names
