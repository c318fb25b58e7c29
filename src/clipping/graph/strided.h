#pragma once

// In-place operations on views leave nodes that describe the view by its strides in memory.

#include "src/clipping/graph/operation.h"
#include "src/compat/saved_views.h"

namespace shoal::clipping {

using compat::Geometry;

// Each gives the owners of one of the two, which share their memory, from those of the other. That
// other is the operation's output.
Owners owners_of_view(const Operation& operation, const Geometry& base, const Geometry& view);
Owners owners_of_base(const Operation& operation, const Geometry& view, const Geometry& base);

}  // namespace shoal::clipping
