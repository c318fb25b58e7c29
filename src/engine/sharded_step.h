#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "src/compat/fleeting_memory.h"
#include "src/distributed/lockstep.h"
#include "src/distributed/pass_guard.h"
#include "src/independence/caller.h"
#include "src/mechanism/open_step.h"
#include "src/mechanism/sharded_sum.h"

namespace shoal::detail {

// What a sharded model adds to a step. From open() to finish(), every gather and every reduction
// goes through one Lockstep. For any other model it does nothing but run `prepare`.
class ShardedStep final : public independence::PassListener {
 public:
  explicit ShardedStep(const model::Parameters& parameters) : parameters_(parameters) {}

  // Collective. Throws on all ranks if `prepare` throws on one, or if their models differ.
  void open(const World& world, std::string_view operation, std::int64_t step,
            const std::function<void()>& prepare);
  // Collective once open() has returned: fills for the other ranks until they are done too.
  void finish();
  // Gives the model back to FSDP, with nothing gathered.
  void hand_back();
  // Does whichever of those is left to do, throws nothing, and drops the sum.
  void finish_quietly() noexcept;

  model::Windows* windows() { return sum_ ? &*sum_ : nullptr; }
  // Before the step's release, and after it.
  void add_shards_to(OpenStep& step) const;
  void assign_gradients() const;

  void begin_pass() override;
  void end_pass() override;
  void throw_any_refusal() const override;

 private:
  void take_over(const World& world, const Sharding& sharding);
  void gather(std::size_t unit, const at::Tensor& all, const at::Tensor& own);
  void fill(Lockstep::Need need);

  const model::Parameters& parameters_;
  std::optional<World> group_;
  std::optional<World> replicas_;
  std::optional<Lockstep> lockstep_;
  std::optional<ShardedSum> sum_;
  std::optional<compat::FleetingMemory> gathered_;
  std::shared_ptr<PassGuard> guard_;
  std::optional<compat::Interception> guarded_pass_;
  bool others_count_on_us_ = false;
};

}  // namespace shoal::detail
