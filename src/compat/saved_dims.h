#pragma once

#include <string>

#include "src/compat/graph.h"

namespace shoal::compat {

// Gives the dimensions that a reduction, a softmax or the like was told to work along. They may
// count from the end, and an empty list stands for all.
using DimsReader = Shape (*)(Node node);

// The reader for nodes of this name. Throws std::logic_error if saved_dims.cpp does not list it.
DimsReader dims_reader(const std::string& node_name);

}  // namespace shoal::compat
