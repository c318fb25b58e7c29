#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "shoal/model.h"
#include "src/model/buffer_copies.h"
#include "src/model/parameter_copies.h"
#include "src/model/parameters.h"

namespace shoal::model {

// What a call did to the model. It has been undone.
struct CallEffects {
  Changes changes;
  // The parameters and buffers that data reached, whether or not their values changed.
  std::set<std::string> reached_by_data;
};

// Holds the model still between the calls of one step, so that no call can pass anything to a later
// one, or into the saved model, unnoticed.
class ModelState {
 public:
  // Provenance's answers.
  struct DataMarks {
    bool (*has)(const at::Tensor&);
    void (*clear)(const at::Tensor&);
  };

  ModelState(const Model& model, const Parameters& parameters, DataMarks marks)
      : model_(model), parameters_(parameters.all()), marks_(marks), copies_(parameters_) {}

  // Takes the state as it is now for the one to return to. Verified watches are held against the
  // buffers' values now, and after the next call.
  void remember(BufferCopies::Watches watches);
  // From here until end_call() returns, the model may hold traces of records.
  void begin_call() { in_call_ = true; }
  void before_write(const at::Tensor& tensor) { copies_.before_write(tensor); }
  // Puts the model back. With `keep_caches`, a cache that the call has rebuilt without data stays
  // as it is now, since the model's own code may have taken note of it. Does nothing outside a
  // call.
  CallEffects end_call(bool keep_caches = false);
  void apply(const Changes& changes) const;
  // What is added to this before end_call() shares that function's wait for the device.
  compat::HostTransfer& transfer() { return transfer_; }

  bool is_own_memory(const at::Tensor& tensor) const;
  bool is_parameter(const std::string& name) const;

  // A write from outside torch leaves no mark, so the checks also compare the parameters' values.
  std::vector<at::Tensor> parameter_sums() const;
  void compare_parameter_sums(const std::vector<at::Tensor>& earlier);

  // What calls have done that cannot be undone. The model then stays unfit for private training.
  const std::set<std::string>& changed_parameters() const { return changed_parameters_; }
  const std::set<std::string>& new_buffers() const { return new_buffers_; }
  const std::set<std::string>& data_in_other_state() const { return data_in_other_state_; }
  // Buffers that calls may have changed unnoticed for a while.
  const std::set<std::string>& missed_buffers() const { return buffers_.missed(); }

 private:
  const Model& model_;
  const NamedTensors& parameters_;
  DataMarks marks_;
  ParameterCopies copies_;
  BufferCopies buffers_;
  BufferCopies::Watches watches_ = BufferCopies::Watches::trusted;
  compat::HostTransfer transfer_;
  bool in_call_ = false;
  std::set<std::string> changed_parameters_;
  std::set<std::string> new_buffers_;
  std::set<std::string> data_in_other_state_;
};

}  // namespace shoal::model
