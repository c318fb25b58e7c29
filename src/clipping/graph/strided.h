#pragma once

// In-place operations on views leave nodes that describe the view by its strides in memory.

#include "src/clipping/graph/operation.h"
#include "src/compat/saved_views.h"

namespace shoal::clipping {

using compat::Geometry;

// The `inner` of the layout of `to`, which lies in the same memory as the operation's output
// `from`. Refuses unless every element that they have in common keeps its owner.
std::int64_t inner_in_same_memory(const Operation& operation, const Geometry& from,
                                  const Geometry& to);

}  // namespace shoal::clipping
