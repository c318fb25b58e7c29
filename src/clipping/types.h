#pragma once

// Types from the layers below that clipping uses throughout.

#include "src/compat/autograd.h"
#include "src/compat/graph.h"
#include "src/model/parameters.h"

namespace shoal::clipping {

using compat::Edge;
using compat::Node;
using compat::Shape;
using compat::Tensors;
using model::Slot;
using model::Slots;

}  // namespace shoal::clipping
