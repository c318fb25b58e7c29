#pragma once

// Names, most from the layers below, that clipping uses throughout.

#include "src/compat/autograd.h"
#include "src/compat/graph.h"
#include "src/compat/light_views.h"
#include "src/model/parameters.h"

namespace shoal::clipping {

using compat::Edge;
using compat::light_reshape;
using compat::light_transpose;
using compat::light_view;
using compat::Node;
using compat::Shape;
using compat::Tensors;
using model::Slot;
using model::Slots;

inline Shape with_examples(std::int64_t examples, at::IntArrayRef shape) {
  Shape result{examples};
  result.append(shape.begin(), shape.end());
  return result;
}

}  // namespace shoal::clipping
