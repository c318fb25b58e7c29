#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shoal/clipping.h"
#include "shoal/model.h"
#include "shoal/optimizer.h"
#include "shoal/privacy/key.h"
#include "shoal/privacy/plan.h"
#include "shoal/privacy/report.h"
#include "shoal/privacy/shard.h"
#include "shoal/training_step.h"
#include "shoal/world.h"

namespace shoal {

struct EngineOptions {
  /// The bound on one example's gradient. It has no default.
  ClipNorm clip_norm;
  /// The most examples in one call of the loss function. It changes speed and memory, never the
  /// update or epsilon. Left out, this rank's whole share.
  std::optional<std::int64_t> physical_batch_size;
  Clipping clipping = Clipping::flat;
  ClippingMethod clipping_method = ClippingMethod::automatic;
  /// Rank 0's is used, mixed with fresh entropy unless it was seeded. A new key if left out.
  std::optional<Key> key;
  /// Where rank 0 records each step before it runs. Resuming after a crash needs it.
  std::optional<std::filesystem::path> ledger;
  /// The launcher's ranks if left out.
  std::optional<World> process_group;
  /// With a shard, each rank takes the drawn records that it owns. The engine keeps a copy.
  std::optional<Shard> shard;
  /// The longest wait for another rank. Left out, that of `process_group`, or ten minutes.
  std::optional<Seconds> timeout;
  /// The settings of Clipping::adaptive.
  AdaptiveClipping adaptive;
  /// With `traced`, a step in which data goes where it cannot be traced is refused before release.
  Independence require = Independence::tested;
  /// Gives each step's result a `loss` that may be published.
  std::optional<PrivateLoss> private_loss;
};

/// What Engine::check() found.
struct CheckResult {
  /// `graph` or `one_at_a_time`.
  ClippingMethod clipping_method = ClippingMethod::graph;
  Independence independence = Independence::assumed;
  /// Why the examples go one at a time. Empty if they do not, or if you asked for that.
  std::string obstacle;
};

struct SaveOptions {
  /// Whatever else the run needs, such as a scheduler's state. load() returns it.
  SavedState extra;
  /// Leaves frozen parameters out, as suits an adapter on a large model.
  bool trainable_only = false;
};

struct LoadOptions {
  /// Resumes without the run's ledger, on your word that no step was taken after the checkpoint
  /// was saved. The report then says so.
  bool assume_no_lost_steps = false;
};

/// Trains a model with DP-SGD, as `plan` says.
///
///     while (!engine.done()) engine.step(loss_fn);
///
/// The constructor, step() and the methods for checkpoints are collective: every rank must call
/// them.
class Engine {
 public:
  /// Gives every rank the weights of rank 0. Throws PrivacyError on every rank if their plans,
  /// clipping, parameter shapes or shards differ.
  Engine(Model model, Optimizer optimizer, const Plan& plan, const EngineOptions& options);
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;
  ~Engine();

  /// Draws a batch, clips each example's gradient, adds noise and steps the optimizer. If `loss_fn`
  /// throws on any rank, all ranks throw, no weight has changed, and the next call retries the
  /// same draw. Throws PrivacyError once the plan is used up.
  StepResult step(const LossFunction& loss_fn);
  /// The same step, for a loop that calls the loss function itself.
  [[nodiscard]] TrainingStep begin_step();
  /// A dry run on one physical batch of this rank: it throws what a step would refuse. It charges
  /// and releases nothing, and leaves the model as it was. Not collective.
  CheckResult check(const LossFunction& loss_fn);

  /// Epsilon does not cover updates that you make between steps, on gradients of your own. The
  /// next step or save() warns of those that it sees, and the report and the ledger mention them.
  /// Call this after such updates, to say that they used only public data.
  void declare_public_updates();
  /// For a framework that knows when an optimizer is about to step these parameters. If that is
  /// such an update, the warning comes at once.
  void notice_update(const std::vector<at::Tensor>& parameters);

  /// Whether the plan is used up, or the ranks have agreed to stop.
  bool done() const;
  /// The steps spent, including any that were lost in a crash or skipped on resuming.
  std::int64_t steps_taken() const;
  Report report() const;

  /// Makes done() true: at once on one rank, and on several after the same step on all of them.
  /// Any rank may call it, from any thread or from a signal handler.
  void request_stop() noexcept;

  /// Writes a checkpoint from rank 0, atomically. It holds no secret. Throws PrivacyError if the
  /// optimizer's last update was cut short.
  void save(const std::filesystem::path& path, const SaveOptions& options = {});
  /// For a framework that saves the weights itself: a checkpoint without them. Only rank 0 writes
  /// it, and the others need not call this.
  void save_without_weights(const std::filesystem::path& path);
  /// Resumes from a checkpoint, which rank 0 reads, and returns its `extra`. Throws FileError if
  /// it is unreadable, and PrivacyError if its plan, model or ledger does not fit.
  SavedState load(const std::filesystem::path& path, const LoadOptions& options = {});
  /// Loads the checkpoint at `path` if there is one, and otherwise saves one there, so that a crash
  /// before your first save() cannot start a second run. Returns the checkpoint's `extra`.
  SavedState start_or_resume(const std::filesystem::path& path, const SaveOptions& at_start = {},
                             const LoadOptions& on_resuming = {});
  /// Ends the run and lets go of the ledger, as the destructor does. report() still works.
  void close();

  /// For loading data ahead: the indices that the loss function will get on this rank, call by
  /// call, in the step that starts when steps_taken() is `step`. The checks and the one-at-a-time
  /// path may also ask for part of a batch. Spends nothing, and holds until the next load().
  std::vector<at::Tensor> physical_batches(std::int64_t step) const;
  /// Changes physical_batches() from the next step on, and never the update or epsilon.
  void set_physical_batch_size(std::optional<std::int64_t> size);

  /// Whether the loss function is now being called for a check, rather than for training.
  bool checking() const;
  /// As last used: `graph` or `one_at_a_time`.
  ClippingMethod clipping_method() const;
  /// The bound on the whole gradient. Only adaptive clipping changes it.
  double clip_norm() const;
  /// Calibration rounds differently on different processors, so this has the noise multiplier of
  /// rank 0, or of the checkpoint that was loaded.
  const Plan& plan() const;
  const World& world() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
