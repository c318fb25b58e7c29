#pragma once

#include <functional>

#include "src/independence/caller.h"
#include "src/independence/change_agreement.h"
#include "src/independence/gradient_distance.h"
#include "src/independence/sketch.h"
#include "src/independence/steady_mode.h"

namespace shoal::independence {

using UseLosses = std::function<void(const at::Tensor& losses)>;

// The losses of a batch, and the gradient of a weighted sum of them.
struct Measurement {
  at::Tensor losses;  // in double, on the CPU
  Tensors gradient;   // as sketches
  // Equal for two graphs with the same operations and shapes, which then round alike.
  std::size_t graph = 0;
  // Whether half precision or TF32 may have been at work.
  bool coarse = false;
};

// The calls of the loss function for one check. All run in SteadyMode, and start from the same
// model, and with Draws::same from the same random state.
class Trial {
 public:
  enum class Draws { same, fresh };
  using SeeGraph = std::function<void(const at::Tensor& losses, const SteadyMode&)>;
  using Weigh = std::function<at::Tensor(const at::Tensor& losses)>;

  // `on_first_call`, if any, sees the first losses with their graph, and where that was made.
  Trial(Caller& caller, const Model& model, const model::Slots& slots,
        const SteadyMode::Settings& settings, SeeGraph on_first_call);

  Task<> call(at::Tensor indices, Draws draws, UseLosses use);
  Task<at::Tensor> losses(at::Tensor indices, Draws draws = Draws::same);
  // `weigh` gets the losses as they are in the result.
  Task<Measurement> measure(at::Tensor indices, Weigh weigh);
  // With the gradient of the example at `position`, and only its loss.
  Task<Measurement> measure(at::Tensor indices, std::int64_t position);

  const Sketcher& sketcher() const { return sketcher_; }
  clipping::Witness& witness() const { return caller_.witness(); }
  // In the latest call's forward pass.
  ReplacedDraws replaced_draws() const { return replaced_draws_; }
  bool met_autocast() const { return met_autocast_; }
  const provenance::Findings& first_findings() const { return first_findings_; }
  // From any call, as the first may have had nothing to read yet.
  const std::string& earlier_data() const { return earlier_data_; }
  const ChangeAgreement& changes() const { return changes_; }
  const std::set<std::string>& reached_by_data() const { return reached_by_data_; }
  // Leaves the random generators as the trial found them.
  void restore_random_state() const { restore_random_state_(); }

 private:
  Caller& caller_;
  Tensors parameters_;
  Sketcher sketcher_;
  SteadyMode::Settings settings_;
  bool on_device_;
  SeeGraph on_first_call_;
  std::function<void()> restore_random_state_;
  ReplacedDraws replaced_draws_;
  bool met_autocast_ = false;
  provenance::Findings first_findings_;
  std::string earlier_data_;
  ChangeAgreement changes_;
  std::set<std::string> reached_by_data_;
};

}  // namespace shoal::independence
