#pragma once

#include "src/independence/provenance/tracker.h"

namespace shoal::provenance {

// Runs one operator for a tracker, and carries the tags from its inputs to its outputs.
class Tracker::Visit {
 public:
  Visit(Tracker& tracker, compat::OperatorCall& call);

  void run();

 private:
  // Lets the operators that it calls do the work.
  void run_through();
  void run_view();
  void run_set_storage();
  void run_by_rule();

  void read_inputs();
  bool multiplies_self_by_zero() const;
  bool reads_data() const;
  std::vector<at::Tensor> changed_tensors() const;
  Tags tags_of_output(const at::Tensor& output, std::size_t number);
  void note_draw();
  void note_loss_scaling();
  void note_running_statistics();
  void note_what_leaves();
  bool picks_by_value() const;

  Tracker& tracker_;
  compat::OperatorCall& call_;
  const compat::Operator& op_;
  const Rule* rule_;
  Join join_;
  // Kept, as running the operator takes them off the dispatcher's stack.
  c10::SmallVector<c10::IValue, 8> arguments_;
  c10::SmallVector<Input, 4> inputs_;
};

}  // namespace shoal::provenance
