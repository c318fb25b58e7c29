#pragma once

#include <optional>
#include <set>
#include <string>

#include "shoal/model.h"
#include "shoal/privacy/key.h"
#include "shoal/privacy/plan.h"
#include "shoal/privacy/report.h"
#include "src/independence/caller.h"
#include "src/independence/change_agreement.h"
#include "src/independence/novelty.h"
#include "src/independence/refusal.h"
#include "src/independence/trial.h"

namespace shoal::independence {

// What an experiment found out about the graph path.
struct Clearance {
  // If false, this batch told nothing: it goes one at a time, and the experiment stays due.
  bool settled = false;
  // Why examples must go one at a time, if they must.
  std::optional<std::string> obstacle;
  // An operation on parameters that is costly to replay for each example, if there is one.
  std::string costly_replay;
};

// Why a batch was not added: provenance found mixing, or something that no experiment has covered.
using Doubt = provenance::Findings;

// Watches every call of the loss function, runs the experiments, and refuses a model that is
// unsafe. Each refusal is an UnsafeModel, or a PrivacyError for losses of the wrong shape.
class Inspector {
 public:
  // Refuses a batch whose independence is less certain than `required`. With `releases_losses`,
  // the losses' values must be independent too, and not only their gradients.
  Inspector(const Model& model, const model::Parameters& parameters, Calls& calls,
            PassListener& passes, const Plan& plan, Independence required, bool releases_losses);

  void begin_step(std::int64_t step);
  // Seeds the generators that the loss function draws from. One record's presence shifts the draws
  // of the others, so those must be secret. `size_recurs` is whether many batches have its size.
  void begin_batch(const Key& key, bool size_recurs);
  // Hands the losses of `indices` to `use`, for training, unless there is a doubt. The random
  // generators are then as begin_batch() left them.
  Task<std::optional<Doubt>> train(at::Tensor indices, UseLosses use);
  // What `use` adds to this reaches the host together with the comparison of the model's buffers.
  compat::HostTransfer& transfer() { return state_.transfer(); }
  clipping::Witness& witness() { return caller_.witness(); }
  // Keeps this step's changes to the model, if they are known not to depend on the data.
  void end_step();
  // Takes back what a call that failed has left in the model.
  void abandon_step() { state_.end_call(); }
  // The weakest level of this step's batches.
  Independence independence() const { return independence_; }

  bool check_is_due() const { return due_; }
  void demand_check() { due_ = true; }
  // Runs the experiment on a batch of at least two examples. `doubt` may be null.
  Task<Clearance> check(at::Tensor indices, double clip_norm, const Doubt* doubt);
  // Times a forward and a backward pass without any clipping.
  Task<double> seconds_of_plain_pass(at::Tensor indices);
  bool checking() const { return checking_; }

 private:
  using Names = std::set<std::string>;
  struct Experiment {
    Clearance clearance;
    bool met_autocast = false;
    // Of the examples before padding, if known.
    std::vector<std::int64_t> sizes;
  };

  bool on_device() const;
  Task<Experiment> experiment(at::Tensor indices, std::int64_t round, bool keeps_autocast,
                              double clip_norm, const Doubt* doubt);
  void seed_random_state() const;
  bool is_in_doubt(const provenance::Findings& findings) const;
  void note_level(const provenance::Findings& findings);
  Task<> check_single_examples(at::Tensor index);
  std::optional<std::string> obstacle_after(const provenance::Findings& seen, const Doubt* doubt);
  // Adds the causes that lie in the model's state. Data reached some of its tensors, and others
  // changed differently for different examples.
  void refuse_if_unsafe(Causes causes, const Names& reached_by_data = {},
                        const Names& disputed = {});

  const Model& model_;
  const model::Parameters& parameters_;
  const model::Slots& slots_;
  std::int64_t planned_steps_;
  Independence required_;
  bool releases_losses_;
  model::ModelState state_;
  Caller caller_;
  Novelty novelty_;

  std::optional<Key> key_of_batch_;
  bool size_recurs_ = false;
  std::int64_t step_ = 0;
  std::int64_t steps_done_ = 0;
  std::int64_t checks_done_ = 0;
  bool due_ = true;
  bool checking_ = false;
  Independence independence_ = Independence::traced;
  // The last example that went alone and might have been ignored, until that is ruled out.
  std::optional<at::Tensor> unfollowed_example_ = at::Tensor();
  // A retry must not pass by luck.
  std::optional<UnsafeModel> refusal_;

  ChangeAgreement in_training_;
  // Parameters and buffers that have changed alike for different examples.
  std::set<std::string> cleared_;
};

}  // namespace shoal::independence
