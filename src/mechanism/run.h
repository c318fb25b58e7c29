#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "privacy/ledger/contents.h"
#include "privacy/ledger/writer.h"
#include "src/distributed/communicator.h"
#include "src/mechanism/gaussian_noise.h"
#include "src/mechanism/shares.h"

namespace shoal::detail {

struct RunOptions {
  // The flat sum: its length, type and device.
  std::int64_t size = 0;
  at::TensorOptions sum_options;
  // For the ledger.
  std::string purpose;
  std::string clipping;
  // Whatever else must be the same on all ranks.
  Settings settings;
  std::optional<std::int64_t> physical_batch_size;
  std::optional<Key> key;
  std::optional<std::filesystem::path> ledger;
  std::optional<Shard> shard;
};

// What records contribute to a step. Only `explain_divergence` may make collective calls.
struct Contributions {
  // The most that one record adds to the sum, in the L2 norm.
  double sensitivity = 0;
  // Called before the step is charged. Returns a checksum of what the contributions depend on.
  std::function<std::int64_t()> prepare = [] { return 0; };
  // Adds one physical batch to `sum`, and returns how many records that was.
  std::function<std::int64_t(const at::Tensor& indices, const at::Tensor& sum)> add;
  // Called on all ranks if their checksums differ, to throw an error that says more.
  std::function<void()> explain_divergence = [] {};
};

struct Release {
  // The same on every rank. The next step reuses its memory only if nobody still refers to it.
  at::Tensor noisy_mean;
  Draw draw;
};

// What a checkpoint keeps of a run. It holds no secret.
struct ResumePoint {
  ledger::Position position;
  OrderSeed order_seed{};
};

// The sampled Gaussian mechanism of one plan, on one rank or many: it charges, draws, checks,
// reduces and adds noise. Engine and Mechanism differ only in what the records contribute.
class Run {
 public:
  // Collective.
  Run(const Plan& plan, const World& world, const RunOptions& options);

  // Collective. If it throws before the noise is drawn, the next call retries the same draw.
  Release step(const Contributions& contributions);

  // On rank 0 only, and not collective. Throws FileError if the ledger cannot be written.
  ResumePoint resume_point();
  // Collective; only rank 0's arguments count. Goes on after every step that was charged, with
  // fresh keys. If the ledger refuses, all ranks throw and nothing has changed.
  void resume(const ResumePoint& point, bool assume_no_lost_steps);
  void close();

  // Throws PrivacyError after close(), and std::logic_error while a step is in progress.
  void require_idle() const;
  void request_stop() noexcept { stop_requested_ = true; }
  bool done() const;
  std::int64_t steps_taken() const { return steps_taken_; }
  Report report() const;
  std::vector<at::Tensor> physical_batches(std::int64_t step) const;

  const Plan& plan() const { return record_.info.plan; }
  const World& world() const { return world_; }

 private:
  void use_key(const Key& key, const std::optional<OrderSeed>& order_seed);
  void clear_buffer();
  void contribute(const Contributions& contributions, Draw& draw, Words& words);
  void require_sound_step(const Meeting& meeting, const Contributions& contributions,
                          const Draw& draw);
  void add_noise(std::int64_t step, double sensitivity);
  void void_guarantee();

  World world_;
  Communicator communicator_;
  std::int64_t size_;
  at::TensorOptions sum_options_;
  std::optional<Shares> shares_;
  std::optional<Key> key_;
  std::optional<BatchSource> source_;
  std::optional<GaussianNoise> noise_;
  // The sum, padded to one equal slice for each rank.
  at::Tensor buffer_;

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
