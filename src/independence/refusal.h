#pragma once

#include <set>
#include <string>
#include <vector>

#include "shoal/privacy/errors.h"

namespace shoal::independence {

// Why a model cannot be trained privately. A text names an operator and a line, and is empty if
// that cause is absent.
struct Causes {
  std::vector<std::string> batch_coupled_layers;
  bool mixing = false;
  std::string mixing_at;
  bool ignores_indices = false;
  // One of those two came with the first padding, or with data leaving torch as it had not before.
  bool came_with_novelty = false;
  std::string earlier_data;
  std::string other_records;
  std::string running_statistics;
  std::set<std::string> data_in_buffers;
  std::set<std::string> data_in_parameters;
  std::set<std::string> data_in_other_state;
  std::set<std::string> new_buffers;
  std::set<std::string> changed_parameters;

  bool any() const;
};

// The model lets examples affect one another, or keeps statistics of them.
class UnsafeModel : public PrivacyError {
 public:
  // The message gives every cause and its remedy.
  UnsafeModel(const Causes& causes, bool voids_earlier_steps);

  // Whether steps already released may have had the same fault.
  bool voids_earlier_steps() const { return voids_earlier_steps_; }

 private:
  bool voids_earlier_steps_;
};

}  // namespace shoal::independence
