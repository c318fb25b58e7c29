#pragma once

#include "src/compat/interception.h"

namespace shoal::independence {

// If `call` draws a dropout mask on the CPU, this ends it and returns true. Each element then
// depends on its coordinates and on one draw from torch's generator. Torch fills a mask in order,
// so a record that lengthens the padding would give every other example a new mask.
bool draw_mask_by_coordinates(compat::OperatorCall& call);

}  // namespace shoal::independence
