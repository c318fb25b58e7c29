#pragma once

#include <set>
#include <string>
#include <vector>

namespace shoal::clipping {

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

}  // namespace shoal::clipping
