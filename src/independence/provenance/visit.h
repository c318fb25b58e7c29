#pragma once

#include "src/independence/provenance/tracker.h"

namespace shoal::provenance {

template <typename Use>
void for_each_tensor(const c10::IValue& value, const Use& use) {
  if (value.isTensor() && value.toTensor().defined()) {
    use(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    for (const c10::IValue& entry : value.toListRef()) {
      for_each_tensor(entry, use);
    }
  }
}

template <typename Holds>
bool any_tensor(std::span<const c10::IValue> values, const Holds& holds) {
  bool found = false;
  for (const c10::IValue& value : values) {
    for_each_tensor(value, [&](const at::Tensor& tensor) { found = found || holds(tensor); });
  }
  return found;
}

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
  bool may_be_python_code() const;
  bool run_as_python_code();

  void read_inputs();
  bool multiplies_self_by_zero() const;
  bool reads_data() const;
  std::vector<at::Tensor> changed_tensors() const;
  Tags tags_of_output(const at::Tensor& output, std::size_t number);
  void note_cuts_of_sorted_rows(const at::Tensor& whole);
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
