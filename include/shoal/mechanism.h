#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "shoal/privacy/key.h"
#include "shoal/privacy/plan.h"
#include "shoal/privacy/report.h"
#include "shoal/privacy/shard.h"
#include "shoal/world.h"

namespace shoal {

namespace detail {
class Run;
}

struct MechanismOptions {
  /// The length of the vector that each record contributes.
  std::int64_t size = 0;
  /// The bound on that vector's L2 norm.
  double clip_norm = 0;
  /// The most records in one call of your function. Left out, this rank's whole share.
  std::optional<std::int64_t> physical_batch_size;
  // These five are as in EngineOptions.
  std::optional<Key> key;
  std::optional<std::filesystem::path> ledger;
  std::optional<World> process_group;
  std::optional<Shard> shard;
  std::optional<Seconds> timeout;
  /// The type of the sum and of the result: float32 or float64.
  at::ScalarType dtype = at::kFloat;
  at::Device device = at::kCPU;
  /// What the ledger says that the run is for.
  std::string purpose = "mechanism";
};

/// Maps a one-dimensional int64 tensor of dataset indices, which is never empty, to a matrix with
/// one row for each. A row must depend on its own record and on earlier releases alone.
using ContributionFunction = std::function<at::Tensor(const at::Tensor& indices)>;

/// The sampled Gaussian mechanism of a plan, for any vector that a record contributes: a client's
/// update, a statistic. Engine runs the same mechanism on gradients.
class Mechanism {
 public:
  /// Collective. Throws PrivacyError on every rank if their plans or options differ.
  Mechanism(const Plan& plan, const MechanismOptions& options);
  Mechanism(Mechanism&&) noexcept;
  Mechanism& operator=(Mechanism&&) noexcept;
  ~Mechanism();

  /// Charges a step, draws its batch, clips each row to `clip_norm` (a row that is not finite
  /// counts as zero), sums over all ranks, adds noise and divides by the plan's batch size.
  /// Collective; every rank gets the same vector. If `contributions` throws on any rank, all ranks
  /// throw, nothing is released, and the next call retries the same draw.
  at::Tensor step(const ContributionFunction& contributions);

  bool done() const;
  std::int64_t steps_taken() const;
  Report report() const;
  /// Ends the run and lets go of the ledger, as the destructor does. report() still works.
  void close();

  const Plan& plan() const;
  const World& world() const;

 private:
  std::unique_ptr<detail::Run> run_;
  MechanismOptions options_;
};

}  // namespace shoal
