#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/ScopeExit.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "privacy/ledger/contents.h"
#include "privacy/ledger/writer.h"
#include "privacy/sampling/run_batches.h"
#include "src/distributed/communicator.h"
#include "src/mechanism/gaussian_noise.h"
#include "src/mechanism/open_step.h"
#include "src/mechanism/shares.h"

namespace shoal::detail {

// The options that Engine, Mechanism and FederatedEngine have in common. Their public structs each
// repeat these fields, since a designated initialiser cannot name the field of a base class.
struct CommonOptions {
  World world;
  std::optional<Key> key;
  std::optional<std::filesystem::path> ledger;
  std::optional<Shard> shard;

  // Collective, if it has to connect the launcher's ranks.
  template <typename Options>
  static CommonOptions of(const Options& options) {
    return {world_from(options.process_group, options.timeout), options.key, options.ledger,
            options.shard};
  }
};

// What the records of a run add up to.
struct SumOptions {
  // The flat sum: its length, type and device.
  std::int64_t size = 0;
  at::TensorOptions type;
  // For the ledger.
  std::string purpose;
  std::string clipping;
  // Whatever else must be the same on all ranks.
  Settings settings;
  std::optional<std::int64_t> physical_batch_size;
  // The most that its steps may reach.
  Independence independence = Independence::assumed;
};

// What a checkpoint keeps of a run. It holds no secret.
struct ResumePoint {
  ledger::Position position;
  OrderSeed order_seed{};
};

// The sampled Gaussian mechanism of one plan, on one rank or many: its keys, its ledger and how far
// it has come. Engine, Mechanism and FederatedEngine differ only in what they add to its steps.
class Run {
 public:
  // Collective.
  Run(const Plan& plan, const CommonOptions& common, const SumOptions& sum);

  // `sensitivity` is the most that one record will add to the sum, in the L2 norm. Throws
  // PrivacyError if the plan is used up.
  [[nodiscard]] OpenStep begin(double sensitivity);

  // On rank 0 only, and not collective. Throws FileError if the ledger cannot be written.
  ResumePoint resume_point();
  // Collective; only rank 0's `point` counts. Goes on after every step that was charged, with
  // fresh keys, and with `saved_plan`, which must be this run's but for rounding. If the ledger
  // refuses, all ranks throw and nothing has changed.
  void resume(const ResumePoint& point, const Plan& saved_plan, bool assume_no_lost_steps);
  void close();
  // For steps that were released though their records may have affected one another.
  void void_guarantee();
  // For weights that were trained between steps, without noise. Not collective: the other ranks,
  // and through rank 0 the ledger, hear of it in the next step.
  void record_outside_updates();
  bool has_outside_updates() const { return record_.info.outside_updates; }
  bool is_idle() const { return !stepping_ && record_.open; }
  // Keeps steps, saving and loading out for as long as the result lives.
  [[nodiscard]] auto keep_busy() {
    require_idle();
    stepping_ = true;
    return c10::make_scope_exit([this] { stepping_ = false; });
  }

  // Throws PrivacyError after close(), and std::logic_error while a step is in progress.
  void require_idle() const;
  void request_stop() noexcept { stop_requested_ = true; }
  bool done() const;
  std::int64_t steps_taken() const { return steps_taken_; }
  // Those of steps_taken() that a crash or a skip has kept out of the weights.
  std::int64_t lost_steps() const { return record_.lost_steps; }
  Report report() const;
  std::vector<at::Tensor> physical_batches(std::int64_t step) const;
  // To change how they are cut, between steps.
  Shares& shares() {
    require_idle();
    return *shares_;
  }
  bool size_recurs(std::int64_t size) const { return shares_->size_recurs(size); }

  const Plan& plan() const { return record_.info.plan; }
  const World& world() const { return world_; }

 private:
  friend class OpenStep;

  void adopt(const Plan& plan);
  // For the steps from steps_taken() on, under plan().
  void use_key(const Key& key, const std::optional<OrderSeed>& order_seed);
  void give_back_first_step();
  // Zeros for the sum, padded to one equal slice for each rank.
  at::Tensor take_empty_buffer();
  void keep_for_next_step(const at::Tensor& buffer);

  World world_;
  Communicator communicator_;
  std::int64_t size_;
  at::TensorOptions sum_options_;
  std::optional<Shares> shares_;
  std::optional<Key> key_;
  std::optional<RunBatches> source_;
  std::optional<GaussianNoise> noise_;
  // Kept for its memory.
  at::Tensor last_release_;

  // Rank 0 has the writer. The others report from their own record of what it wrote.
  std::optional<ledger::Writer> writer_;
  ledger::RunRecord record_;

  // Behind the charged count while a failed step waits to be retried.
  std::int64_t steps_taken_ = 0;
  bool has_released_ = false;
  bool half_resumed_ = false;
  bool stop_agreed_ = false;
  std::atomic<bool> stop_requested_ = false;
  std::atomic<bool> stepping_ = false;
};

}  // namespace shoal::detail
