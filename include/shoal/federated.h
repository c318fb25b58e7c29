#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "shoal/model.h"
#include "shoal/privacy/key.h"
#include "shoal/privacy/plan.h"
#include "shoal/privacy/report.h"
#include "shoal/privacy/shard.h"
#include "shoal/world.h"

namespace shoal {

enum class FederatedAlgorithm {
  fedavg,    ///< a client uploads the change that local SGD made to the model
  scaffold,  ///< local gradients are corrected for the client's drift; it uploads both changes
};

std::string_view name_of(FederatedAlgorithm algorithm);
/// Throws std::invalid_argument for any other name than those two.
FederatedAlgorithm parse_federated_algorithm(std::string_view name);

struct FederatedOptions {
  FederatedAlgorithm algorithm = FederatedAlgorithm::fedavg;
  /// The bound on the L2 norm of a client's whole upload. It has no default.
  double clip_norm = 0;
  /// The rate of a client's SGD. It has no default.
  double local_learning_rate = 0;
  std::int64_t local_steps = 1;
  /// The share of the noisy mean change that the model takes.
  double server_learning_rate = 1;
  /// Set this if your function keeps anything for a client from round to round, such as a position
  /// in its data. Like SCAFFOLD, that needs Poisson sampling or full participation.
  bool stateful_clients = false;
  /// SCAFFOLD's starting corrections, one row for each client; zero if left out. Their mean gets no
  /// noise, so they must not come from the private data. Rank 0's are used.
  std::optional<at::Tensor> public_initial_corrections;
  // These five are as in EngineOptions, with clients for records. The shard is round-robin if left
  // out, as a client's state stays on one rank.
  std::optional<Key> key;
  std::optional<std::filesystem::path> ledger;
  std::optional<World> process_group;
  std::optional<Shard> shard;
  std::optional<Seconds> timeout;
};

/// The model's loss, as one number, on data of `client` alone. `local_step` counts from 0.
using ClientLossFunction = std::function<at::Tensor(std::int64_t client, std::int64_t local_step)>;

/// DP-FedAvg and DP-SCAFFOLD on simulated clients, with a guarantee for each client's whole data.
/// In the plan, `dataset_size` counts clients, a step is a round, and `unit` names a client.
class FederatedEngine {
 public:
  /// Collective; gives every rank the weights of rank 0. Throws PrivacyError if the plan's unit is
  /// "record", or if clients keep state under a sampling that does not allow it.
  FederatedEngine(Model model, const Plan& plan, const FederatedOptions& options);
  FederatedEngine(FederatedEngine&&) noexcept;
  FederatedEngine& operator=(FederatedEngine&&) noexcept;
  ~FederatedEngine();

  /// One round: each drawn client trains from the current model, and the noisy mean of the clipped
  /// uploads updates it. Buffers are put back after each client. Collective. If `loss_fn` throws on
  /// any rank, all ranks throw, nothing has changed, and the next call retries the same clients.
  void step(const ClientLossFunction& loss_fn);

  bool done() const;
  std::int64_t steps_taken() const;
  Report report() const;
  /// Ends the run and lets go of the ledger, as the destructor does. report() still works.
  void close();

  /// SCAFFOLD's global correction, flat, in the order of the trainable parameters. It may be
  /// published.
  at::Tensor global_correction() const;
  /// The correction of a client that this rank owns. The guarantee does not cover it.
  at::Tensor unprotected_client_correction(std::int64_t client) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
