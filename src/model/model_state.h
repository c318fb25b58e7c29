#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "shoal/model.h"

namespace shoal::clipping {

// New values of buffers, by name.
using BufferChanges = std::map<std::string, at::Tensor>;

// Holds the model still between the calls of one step, so that no call can pass anything to a later
// one, or into the saved model, unnoticed.
class ModelState {
 public:
  explicit ModelState(const Model& model) : model_(model) {}

  // Takes the state as it is now for the one to return to.
  void remember();
  // Puts the buffers back, and returns what had changed.
  BufferChanges undo_changes();
  void apply(const BufferChanges& changes) const;

  // A change through `.data` leaves no mark, so the checks also compare the parameters' values.
  std::vector<at::Tensor> parameter_sums() const;
  void compare_parameter_sums(const std::vector<at::Tensor>& earlier);

  // What calls have done that cannot be undone. The model then stays unfit for private training.
  const std::set<std::string>& changed_parameters() const { return changed_parameters_; }
  const std::set<std::string>& new_buffers() const { return new_buffers_; }

 private:
  const Model& model_;
  BufferChanges remembered_;
  std::vector<std::int64_t> versions_;
  std::set<std::string> changed_parameters_;
  std::set<std::string> new_buffers_;
};

// Compares what calls on different examples do to the buffers. A change that is the same for all
// of them, like spectral norm's, says nothing about any.
class BufferAgreement {
 public:
  void add(const BufferChanges& changes);

  int calls() const { return calls_; }
  const BufferChanges& first() const { return first_; }
  const std::set<std::string>& disputed() const { return disputed_; }

 private:
  int calls_ = 0;
  BufferChanges first_;
  std::set<std::string> disputed_;
};

// Saves the random generators of LibTorch and of the host language. The result restores them.
std::function<void()> save_random_state(const Model& model, at::Device device);

}  // namespace shoal::clipping
