#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "shoal/model.h"
#include "src/model/buffer_copies.h"
#include "src/model/parameters.h"

namespace shoal::model {

// Holds the model still between the calls of one step, so that no call can pass anything to a later
// one, or into the saved model, unnoticed.
class ModelState {
 public:
  ModelState(const Model& model, const Parameters& parameters)
      : model_(model), parameters_(parameters.all()) {}

  // Takes the state as it is now for the one to return to. Verified watches are held against the
  // buffers' values now, and after the next call.
  void remember(BufferCopies::Watches watches);
  // From here until end_call() returns, the model may hold traces of records.
  void begin_call() { in_call_ = true; }
  // Puts the buffers back, and returns what had changed. Does nothing outside a call.
  BufferChanges end_call();
  void apply(const BufferChanges& changes) const;

  // A change through `.data` leaves no mark, so the checks also compare the parameters' values.
  std::vector<at::Tensor> parameter_sums() const;
  void compare_parameter_sums(const std::vector<at::Tensor>& earlier);

  // What calls have done that cannot be undone. The model then stays unfit for private training.
  const std::set<std::string>& changed_parameters() const { return changed_parameters_; }
  const std::set<std::string>& new_buffers() const { return new_buffers_; }
  // Buffers that calls may have changed unnoticed for a while.
  const std::set<std::string>& missed_buffers() const { return buffers_.missed(); }

 private:
  const Model& model_;
  const NamedTensors& parameters_;
  BufferCopies buffers_;
  BufferCopies::Watches watches_ = BufferCopies::Watches::trusted;
  std::vector<std::int64_t> versions_;
  bool in_call_ = false;
  std::set<std::string> changed_parameters_;
  std::set<std::string> new_buffers_;
};

// Saves the random generators of LibTorch and of the host language. The result restores them.
std::function<void()> save_random_state(const Model& model, at::Device device);

}  // namespace shoal::model
