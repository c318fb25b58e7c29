#pragma once

#include <set>
#include <string>
#include <vector>

#include "shoal/privacy/errors.h"

namespace shoal::independence {

// The model lets examples affect one another, or keeps statistics of them.
class UnsafeModel : public PrivacyError {
 public:
  UnsafeModel(const std::string& message, bool voids_earlier_steps)
      : PrivacyError(message), voids_earlier_steps_(voids_earlier_steps) {}

  // Whether steps already released may have had the same fault.
  bool voids_earlier_steps() const { return voids_earlier_steps_; }

 private:
  bool voids_earlier_steps_;
};

// Why a model cannot be trained privately.
struct Causes {
  std::vector<std::string> batch_coupled_layers;
  bool mixing = false;
  bool ignores_indices = false;
  std::set<std::string> data_in_buffers;
  std::set<std::string> new_buffers;
  std::set<std::string> changed_parameters;
};

// Throws UnsafeModel with every cause and its remedy, if there is one.
void refuse_if_any(const Causes& causes, bool voids_earlier_steps);

}  // namespace shoal::independence
